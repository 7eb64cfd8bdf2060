#include "cpu/combiner.hpp"

#include <limits>
#include <type_traits>

#include "reference/wide.hpp"

namespace ringlet::cpu {
namespace {

using ir::Combine;

// Totals of f32 are kept in double, so that long ones stay accurate.
template <class T, Combine How>
struct Loops {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  static Total identity() {
    using Limits = std::numeric_limits<Total>;
    if (How == Combine::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (How == Combine::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return How == Combine::mul ? 1 : 0;
  }

  static Total step(Total a, Total b) {
    if constexpr (How == Combine::add) return reference::add(a, b);
    if constexpr (How == Combine::mul) return reference::multiply(a, b);
    if constexpr (How == Combine::min) return reference::smaller(a, b);
    if constexpr (How == Combine::max) return reference::larger(a, b);
  }

  static const T* typed(const std::byte* data) { return reinterpret_cast<const T*>(data); }
  static T* typed(std::byte* data) { return reinterpret_cast<T*>(data); }

  static void total(const std::byte* x, int64_t count, int64_t stride, std::byte* out) {
    Total so_far = identity();
    for (int64_t i = 0; i < count; ++i) so_far = step(so_far, typed(x)[i * stride]);
    *typed(out) = static_cast<T>(so_far);
  }

  static void running(const std::byte* x, int64_t count, int64_t stride, std::byte* out) {
    Total so_far = identity();
    for (int64_t i = 0; i < count; ++i) {
      so_far = step(so_far, typed(x)[i * stride]);
      typed(out)[i * stride] = static_cast<T>(so_far);
    }
  }

  static constexpr Combiner combiner{total, running};
};

template <class T>
std::optional<Combiner> find_typed(Combine combine) {
  if (combine == Combine::min) return Loops<T, Combine::min>::combiner;
  if (combine == Combine::max) return Loops<T, Combine::max>::combiner;
  if constexpr (!std::is_same_v<T, bool>) {
    if (combine == Combine::add) return Loops<T, Combine::add>::combiner;
    if (combine == Combine::mul) return Loops<T, Combine::mul>::combiner;
  }
  return {};
}

}  // namespace

std::optional<Combiner> find_combiner(Combine combine, DType dtype) {
  switch (dtype) {
    case DType::f32: return find_typed<float>(combine);
    case DType::f64: return find_typed<double>(combine);
    case DType::i32: return find_typed<int32_t>(combine);
    case DType::i64: return find_typed<int64_t>(combine);
    case DType::u32: return find_typed<uint32_t>(combine);
    case DType::u64: return find_typed<uint64_t>(combine);
    case DType::i16: return find_typed<int16_t>(combine);
    case DType::u16: return find_typed<uint16_t>(combine);
    case DType::u8: return find_typed<uint8_t>(combine);
    case DType::i8: return find_typed<int8_t>(combine);
    case DType::boolean: return find_typed<bool>(combine);
    default: return {};
  }
}

}  // namespace ringlet::cpu
