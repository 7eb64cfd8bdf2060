// Lends Python's arrays to the library, and hands the library's results to NumPy, with no copies.
// Whatever DLPack cannot describe goes through ringlet/_values.py.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <new>
#include <span>
#include <vector>

#include "texts.hpp"

namespace ringlet::python {

constexpr int32_t string_dtype = 8;

constexpr nb::dlpack::dtype dlpack(nb::dlpack::dtype_code code, size_t bits) {
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1};
}

// Indexed by ONNX's numbers. NumPy has all of these but the last.
constexpr auto dlpack_types = [] {
  using enum nb::dlpack::dtype_code;
  return std::to_array<nb::dlpack::dtype>({
      {},
      dlpack(Float, 32),
      dlpack(UInt, 8),
      dlpack(Int, 8),
      dlpack(UInt, 16),
      dlpack(Int, 16),
      dlpack(Int, 32),
      dlpack(Int, 64),
      {},
      dlpack(Bool, 8),
      dlpack(Float, 16),
      dlpack(Float, 64),
      dlpack(UInt, 32),
      dlpack(UInt, 64),
      dlpack(Complex, 64),
      dlpack(Complex, 128),
      dlpack(Bfloat, 16),
  });
}();

// The inputs of one run, and whatever keeps them alive while the GIL is released.
class Inputs {
 public:
  explicit Inputs(size_t count) : values_(count), firsts_(count) {
    tensors_.reserve(count);
    arrays_.reserve(count);
  }

  // Declines unless `value` is an array in host memory whose elements are of type `dtype`.
  bool try_array(size_t index, int32_t dtype, nb::handle value) {
    Array array;
    if (dtype >= std::ssize(dlpack_types) || dlpack_types[dtype].bits == 0 || value.is_none() ||
        !nb::try_cast(value, array, /*convert=*/false) || array.dtype() != dlpack_types[dtype]) {
      return false;
    }
    start(index, RINGLET_TENSOR, 1);
    add_array(dtype, std::move(array));
    return true;
  }

  // Takes what _values.prepare() gives.
  void set_prepared(size_t index, nb::handle prepared) {
    if (nb::isinstance<nb::list>(prepared)) {
      start(index, RINGLET_SEQUENCE, nb::len(prepared));
      for (const nb::handle item : prepared) add_prepared(item);
    } else if (!prepared.is_none()) {
      start(index, RINGLET_TENSOR, 1);
      add_prepared(prepared);
    }
  }

  const RingletValue* finish() {
    for (size_t i = 0; i < values_.size(); ++i) values_[i].tensors = tensors_.data() + firsts_[i];
    return values_.data();
  }

 private:
  using Array = nb::ndarray<nb::ro, nb::device::cpu>;

  struct Strings {
    nb::list encoded;
    std::vector<int64_t> shape;
    std::vector<RingletText> elements;
  };

  void start(size_t index, RingletKind kind, size_t count) {
    values_[index] = {kind, count};
    firsts_[index] = tensors_.size();
  }

  void add_array(int32_t dtype, Array array) {
    tensors_.push_back({dtype, array.ndim(), array.shape_ptr(), array.stride_ptr(),
                        const_cast<void*>(array.data())});
    arrays_.push_back(std::move(array));
  }

  void add_prepared(nb::handle tensor) {
    const auto dtype = nb::cast<int32_t>(tensor[0]);
    if (dtype != string_dtype) {
      add_array(dtype, nb::cast<Array>(tensor[2], /*convert=*/false));
      return;
    }
    Strings& strings = strings_.emplace_back(Strings{nb::cast<nb::list>(tensor[2])});
    for (const nb::handle extent : tensor[1]) strings.shape.push_back(nb::cast<int64_t>(extent));
    for (const nb::handle item : strings.encoded) {
      strings.elements.push_back(to_text(nb::cast<nb::bytes>(item)));
    }
    tensors_.push_back(
        {dtype, strings.shape.size(), strings.shape.data(), nullptr, strings.elements.data()});
  }

  std::vector<RingletValue> values_;
  std::vector<size_t> firsts_;  // Where each value's tensors start.
  std::vector<RingletTensor> tensors_;
  std::vector<Array> arrays_;
  std::vector<Strings> strings_;
};

inline nb::object share_with_numpy(const RingletTensor& tensor, nb::dlpack::dtype dtype) {
  RingletMemory* memory = ringlet_memory_share(tensor.memory);
  if (memory == nullptr) throw std::bad_alloc();
  const nb::capsule owner(memory, [](void* share) noexcept {
    ringlet_memory_free(static_cast<RingletMemory*>(share));
  });
  const auto* shape = reinterpret_cast<const size_t*>(tensor.shape);
  return nb::ndarray<nb::numpy>(tensor.data, tensor.rank, shape, owner, nullptr, dtype).cast();
}

// `restore` is _values.restore().
inline nb::object to_python(const RingletTensor& tensor, nb::handle restore) {
  if (tensor.dtype != string_dtype && tensor.dtype < std::ssize(dlpack_types) - 1) {
    return share_with_numpy(tensor, dlpack_types[tensor.dtype]);
  }
  nb::list shape;
  size_t size = 1;
  for (const int64_t extent : std::span(tensor.shape, tensor.rank)) {
    shape.append(extent);
    size *= extent;
  }
  if (tensor.dtype != string_dtype) {
    const auto bits = dlpack(nb::dlpack::dtype_code::UInt, 8 * ringlet_dtype_size(tensor.dtype));
    return restore(tensor.dtype, shape, share_with_numpy(tensor, bits));
  }
  nb::list strings;
  for (const RingletText text : std::span(static_cast<const RingletText*>(tensor.data), size)) {
    strings.append(to_str(text));
  }
  return restore(tensor.dtype, shape, strings);
}

inline nb::object to_python(const RingletValue& value, nb::handle restore) {
  if (value.kind == RINGLET_ABSENT) return nb::none();
  if (value.kind == RINGLET_TENSOR) return to_python(*value.tensors, restore);
  nb::list items;
  for (const RingletTensor& tensor : std::span(value.tensors, value.count)) {
    items.append(to_python(tensor, restore));
  }
  return items;
}

}  // namespace ringlet::python
