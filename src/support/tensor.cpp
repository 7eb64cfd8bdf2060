#include "support/tensor.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "support/budget.hpp"
#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet {
namespace {

constexpr int64_t cache_line = 64;
constexpr int64_t huge_page = 2 << 20;

int64_t checked_product(int64_t product, DimsView shape) {
  bool overflowed = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(ErrorKind::run_error, "shape {} has a negative extent", to_string(shape));
    // Strides skip zeros, so an empty tensor must not overflow without them either.
    overflowed |= __builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product);
  }
  if (overflowed) fail(ErrorKind::run_error, "shape {} is too large", to_string(shape));
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

template <size_t Size>
void copy_row(int64_t count, const std::byte* from, int64_t from_step, std::byte* to,
              int64_t to_step) {
  constexpr auto size = static_cast<int64_t>(Size);
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * size, from + i * from_step * size, Size);
  }
}

template <class T>
std::vector<T> load_all(const Tensor& tensor, T (*load)(DType, const void*)) {
  Budget::require_room(tensor.size(), sizeof(T));
  const Tensor source = tensor.dense();
  const int64_t step = size_of(tensor.dtype);
  std::vector<T> values(source.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = load(source.dtype, source.data + i * step);
  return values;
}

template <class T>
Tensor store_all(DType dtype, Dims shape, std::span<const T> values,
                 void (*store)(DType, void*, T)) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  if (tensor.size() != std::ssize(values)) {
    fail(ErrorKind::internal, "{} values for shape {}", values.size(), to_string(tensor.shape));
  }
  const int64_t step = size_of(dtype);
  for (size_t i = 0; i < values.size(); ++i) store(dtype, tensor.data + i * step, values[i]);
  return tensor;
}

}  // namespace

int64_t element_count(DimsView shape) { return checked_product(1, shape); }
int64_t byte_count(DType dtype, DimsView shape) { return checked_product(size_of(dtype), shape); }

Dims dense_strides(DimsView shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

bool is_dense(DimsView shape, DimsView strides) {
  if (std::ranges::count(shape, 0) > 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

std::string to_string(DimsView shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

std::shared_ptr<std::byte> allocate_bytes(int64_t bytes) {
  // Huge pages make a large buffer several times quicker to touch first, and spare the TLB after.
  const bool is_huge = bytes >= huge_page;
  Budget::Refund refund = Budget::charge(bytes);
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? huge_page : cache_line, std::max(bytes, cache_line)) != 0) {
    fail(ErrorKind::run_error, "out of memory: cannot allocate {} bytes", bytes);
  }
  if (is_huge) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::move(refund)};
}

Tensor Tensor::empty(DType dtype, Dims shape) {
  std::shared_ptr<std::byte> memory = allocate_bytes(byte_count(dtype, shape));
  Dims strides = dense_strides(shape);
  return {dtype, std::move(shape), std::move(strides), memory.get(), memory};
}

Tensor Tensor::zeros(DType dtype, Dims shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  std::memset(tensor.data, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::of_integers(DType dtype, Dims shape, std::span<const int64_t> values) {
  return store_all(dtype, std::move(shape), values, store_integer);
}

Tensor Tensor::of_reals(DType dtype, Dims shape, std::span<const double> values) {
  return store_all(dtype, std::move(shape), values, store_real);
}

Tensor Tensor::of_strings(Dims shape, std::vector<std::string> values) {
  struct Storage {
    std::vector<std::string> characters;
    std::vector<std::string_view> elements;
  };
  const auto storage = std::make_shared<Storage>(Storage{std::move(values), {}});
  storage->elements.assign(storage->characters.begin(), storage->characters.end());
  Dims strides = dense_strides(shape);
  return {DType::string, std::move(shape), std::move(strides),
          reinterpret_cast<std::byte*>(storage->elements.data()), storage};
}

bool Tensor::is_aligned() const {
  const int64_t alignment = std::clamp<int64_t>(size_of(dtype), 1, alignof(int64_t));
  return reinterpret_cast<uintptr_t>(data) % alignment == 0;
}

Tensor Tensor::dense() const { return is_dense() && is_aligned() ? reshaped(shape) : clone(); }

Tensor Tensor::clone() const {
  Tensor copy = empty(dtype, shape);
  copy_elements(size_of(dtype), shape, data, strides, copy.data, copy.strides);
  if (dtype != DType::string) return copy;
  const std::span elements(copy.as<std::string_view>(), size());
  int64_t count = 0;
  for (const std::string_view text : elements) count += std::ssize(text);
  const std::shared_ptr<std::byte> characters = allocate_bytes(count);
  char* next = reinterpret_cast<char*>(characters.get());
  for (std::string_view& text : elements) {
    char* end = std::ranges::copy(text, next).out;
    text = {std::exchange(next, end), end};
  }
  copy.owner = std::make_shared<std::array<std::shared_ptr<const void>, 2>>(
      std::array<std::shared_ptr<const void>, 2>{copy.owner, characters});
  return copy;
}

Tensor Tensor::reshaped(Dims new_shape) const {
  Tensor view = is_dense() ? *this : clone();
  view.shape = std::move(new_shape);
  view.strides = dense_strides(view.shape);
  return view;
}

Tensor Tensor::transposed(DimsView permutation) const {
  Tensor view = *this;
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    view.shape[axis] = shape[permutation[axis]];
    view.strides[axis] = strides[permutation[axis]];
  }
  return view;
}

Tensor Tensor::broadcast_to(Dims new_shape) const {
  Dims new_strides(new_shape.size(), 0);
  const size_t added = new_shape.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) new_strides[added + axis] = strides[axis];
  }
  return {dtype, std::move(new_shape), std::move(new_strides), data, owner};
}

Tensor Tensor::sliced(DimsView starts, DimsView steps, Dims new_shape) const {
  Tensor view{dtype, std::move(new_shape), strides, data, owner};
  if (view.size() == 0) return view;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.data += starts[axis] * strides[axis] * size_of(dtype);
    if (view.shape[axis] > 1) view.strides[axis] *= steps[axis];
  }
  return view;
}

std::vector<int64_t> Tensor::integers() const { return load_all(*this, load_integer); }
std::vector<double> Tensor::reals() const { return load_all(*this, load_real); }

void copy_elements(int64_t element_size, DimsView shape, const std::byte* from,
                   DimsView from_strides, std::byte* to, DimsView to_strides) {
  if (is_dense(shape, from_strides) && is_dense(shape, to_strides)) {
    const int64_t count = element_count(shape);
    if (count > 0) std::memcpy(to, from, count * element_size);
  } else if (shape.size() > 1) {
    for (int64_t i = 0; i < shape[0]; ++i) {
      copy_elements(element_size, shape.subspan(1), from + i * from_strides[0] * element_size,
                    from_strides.subspan(1), to + i * to_strides[0] * element_size,
                    to_strides.subspan(1));
    }
  } else {
    const auto copy = element_size == 1   ? copy_row<1>
                      : element_size == 2 ? copy_row<2>
                      : element_size == 4 ? copy_row<4>
                      : element_size == 8 ? copy_row<8>
                                          : copy_row<16>;
    copy(shape[0], from, from_strides[0], to, to_strides[0]);
  }
}

}  // namespace ringlet
