#include "reference/wide.hpp"

#include <array>
#include <cstring>

#include "support/element.hpp"

namespace ringlet::reference {
namespace {

template <class From, class To>
void convert_natively(const std::byte* source, std::byte* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, source + i * sizeof(From), sizeof value);
    const auto result = static_cast<To>(value);  // NOLINT(*-signed-char-misuse): it is a number.
    std::memcpy(target + i * sizeof(To), &result, sizeof result);
  }
}

struct Shortcut {
  DType from;
  DType to;
  void (*convert)(const std::byte* source, std::byte* target, int64_t count);
};

template <class From, class To>
constexpr Shortcut shortcut{dtype_of<From>(), dtype_of<To>(), convert_natively<From, To>};

// The native widenings and their inverses, on which C++ agrees with support/element.hpp.
// clang-format off
constexpr std::array shortcuts{
    shortcut<float, double>,      shortcut<double, float>,
    shortcut<int32_t, int64_t>,   shortcut<int64_t, int32_t>,
    shortcut<int16_t, int64_t>,   shortcut<int64_t, int16_t>,
    shortcut<int8_t, int64_t>,    shortcut<int64_t, int8_t>,
    shortcut<uint32_t, uint64_t>, shortcut<uint64_t, uint32_t>,
    shortcut<uint16_t, uint64_t>, shortcut<uint64_t, uint16_t>,
    shortcut<uint8_t, uint64_t>,  shortcut<uint64_t, uint8_t>,
    shortcut<bool, uint64_t>,     shortcut<uint64_t, bool>,
};
// clang-format on

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memmove(target, source, count * size_of(from));
    return;
  }
  const auto* in = static_cast<const std::byte*>(source);
  auto* out = static_cast<std::byte*>(target);
  for (const Shortcut& candidate : shortcuts) {
    if (candidate.from == from && candidate.to == to) return candidate.convert(in, out, count);
  }
  const bool is_real = is_float(from) || (from == DType::u64 && is_float(to));
  const int64_t in_step = size_of(from);
  const int64_t out_step = size_of(to);
  for (int64_t i = 0; i < count; ++i, in += in_step, out += out_step) {
    if (is_real) {
      store_real(to, out, load_real(from, in));
    } else {
      store_integer(to, out, load_integer(from, in));
    }
  }
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor.dense();
  const Tensor source = tensor.reshaped(tensor.shape);
  Tensor result = Tensor::empty(dtype, tensor.shape);
  convert(source.dtype, source.data, dtype, result.data, result.size());
  return result;
}

}  // namespace ringlet::reference
