// Tile routines for arithmetic, comparisons and idioms.
#include "cpu/simd/codes.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/arithmetic.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/math-inl.hpp"
#include "cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using Op = ir::ScalarOp;

template <class D, class V>
HWY_INLINE V sign(D d, V x) {
  const V zero = hn::Zero(d);
  const V zero_or_nan = hn::IfThenZeroElse(hn::Eq(x, zero), x);
  return hn::IfThenElse(hn::Gt(x, zero), hn::Set(d, 1),
                        hn::IfThenElse(hn::Lt(x, zero), hn::Set(d, -1), zero_or_nan));
}

// A shift by a negative amount, or by the width or more, shifts everything out.
template <Op Kind, class D, class V>
HWY_INLINE V shift(D d, V x, V amount) {
  const hn::RebindToUnsigned<D> du;
  const auto most = hn::Set(du, 8 * sizeof(hn::TFromD<D>) - 1);
  const V capped = hn::BitCast(d, hn::Min(hn::BitCast(du, amount), most));
  const V shifted = Kind == Op::shift_left ? hn::Shl(x, capped) : hn::Shr(x, capped);
  if constexpr (Kind == Op::shift_right && hwy::IsSigned<hn::TFromD<D>>()) return shifted;
  return hn::IfThenElseZero(hn::Eq(capped, amount), shifted);
}

template <Op Kind>
struct Unary {
  template <class D, class V>
  static HWY_INLINE V apply([[maybe_unused]] D d, V x) {
    if constexpr (Kind == Op::neg) return hn::Neg(x);
    if constexpr (Kind == Op::abs) return hn::Abs(x);
    if constexpr (Kind == Op::sign) return sign(d, x);
    if constexpr (Kind == Op::bit_not) return hn::Not(x);
    if constexpr (Kind == Op::floor) return hn::Floor(x);
    if constexpr (Kind == Op::ceil) return hn::Ceil(x);
    if constexpr (Kind == Op::round) return hn::Round(x);
    if constexpr (Kind == Op::sqrt) return hn::Sqrt(x);
    if constexpr (Kind == Op::exp) return exp(d, x);
    if constexpr (Kind == Op::log) return log(d, x);
    if constexpr (Kind == Op::tanh) return tanh(d, x);
    if constexpr (Kind == Op::erf) return erf(d, x);
    if constexpr (Kind == Op::sigmoid) return sigmoid(d, x);
    if constexpr (Kind == Op::softplus) return softplus(d, x);
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Unary, T, T>::routine;
};

template <Op Kind>
struct Binary {
  template <class D, class V>
  static HWY_INLINE V apply([[maybe_unused]] D d, V a, V b) {
    if constexpr (Kind == Op::add) return hn::Add(a, b);
    if constexpr (Kind == Op::sub) return hn::Sub(a, b);
    if constexpr (Kind == Op::mul) return hn::Mul(a, b);
    if constexpr (Kind == Op::div) return hn::Div(a, b);
    if constexpr (Kind == Op::min) return minimum(d, a, b);
    if constexpr (Kind == Op::max) return maximum(d, a, b);
    if constexpr (Kind == Op::bit_and) return hn::And(a, b);
    if constexpr (Kind == Op::bit_or) return hn::Or(a, b);
    if constexpr (Kind == Op::bit_xor) return hn::Xor(a, b);
    if constexpr (Kind == Op::shift_left || Kind == Op::shift_right) return shift<Kind>(d, a, b);
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Binary, T, T, T>::routine;
};

template <Op Kind>
struct Comparison {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V a, V b) {
    if constexpr (Kind == Op::equal) return bools_of(d, hn::DFromV<V>(), hn::Eq(a, b));
    if constexpr (Kind == Op::less) return bools_of(d, hn::DFromV<V>(), hn::Lt(a, b));
    if constexpr (Kind == Op::less_equal) return bools_of(d, hn::DFromV<V>(), hn::Le(a, b));
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Comparison, uint8_t, T, T>::routine;
};

struct LogicalNot {
  template <class D, class V>
  static HWY_INLINE V apply(D d, V x) {
    return hn::Xor(x, hn::Set(d, 1));
  }
};

// Under a target pragma, g++ 12 ignores -ffp-contract=off and fuses a plain product into the sum
// that follows. Adding -0 changes no number.
template <class D, class V>
HWY_INLINE V rounded_product(D d, V a, V b) {
  return hn::MulAdd(a, b, hn::SignBit(d));
}

template <Idiom Kind>
struct Chain {
  template <class D, class V>
  static HWY_INLINE V apply(D d, V x) {
    if constexpr (Kind == Idiom::gelu_erf) return gelu_erf(d, x);
    if constexpr (Kind == Idiom::gelu_tanh) return gelu_tanh(d, x);
    if constexpr (Kind == Idiom::silu) return silu(d, x);
    if constexpr (Kind == Idiom::hard_swish) return hard_swish(d, x);
  }

  template <class D, class V>
  static HWY_INLINE V apply(D d, V x, V slope) {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, slope), x);
  }

  template <class D, class V>
  static HWY_INLINE V apply([[maybe_unused]] D d, V a, V b, V c) {
    if constexpr (Kind == Idiom::multiply_add) return hn::Add(rounded_product(d, a, b), c);
    if constexpr (Kind == Idiom::clamp) return minimum(d, maximum(d, a, b), c);
  }

  template <class... In>
  static constexpr TileRoutine routine = Elementwise<Chain, float, In...>::routine;
};

struct FloatDifference {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V a, V b) {
    return hn::ConvertTo(d, hn::Sub(a, b));
  }
};

template <class Code>
struct Quantise {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x, V zero_point, V low) {
    const V shifted = hn::Add(hn::Round(x), zero_point);
    const V high = hn::Set(hn::DFromV<V>(), std::numeric_limits<Code>::max());
    const V number = hn::IfThenZeroElse(hn::IsNaN(shifted), hn::Min(hn::Max(shifted, low), high));
    const hn::Rebind<int32_t, D> words;
    const auto whole = hn::ConvertInRangeTo(words, number);
    if constexpr (HWY_TARGET == HWY_AVX2 && sizeof(Code) == 1) {
      // By halves, which spares a slow permutation.
      const hn::Half<decltype(words)> half;
      return hn::DemoteTo(d, hn::OrderedDemote2To(hn::Rebind<int16_t, D>(), hn::LowerHalf(whole),
                                                  hn::UpperHalf(half, whole)));
    } else {
      return hn::DemoteTo(d, whole);
    }
  }

  static constexpr TileRoutine routine = Elementwise<Quantise, Code, float, float, float>::routine;
};

template <class Code>
struct QuantiseQuotient {
  template <class D, class V>
  static HWY_INLINE hn::Vec<D> apply(D d, V x, V scale, V zero_point) {
    const V low = hn::Set(hn::DFromV<V>(), std::numeric_limits<Code>::min());
    return Quantise<Code>::apply(d, hn::Div(x, scale), zero_point, low);
  }

  static void routine(const OutputTile& tile, const Strided& a, const Strided& b,
                      const Strided& c) {
    constexpr bool is_signed = std::is_signed_v<Code>;
    if (sizeof(Code) == 1 && code_routines().quantise_rows(tile, a, b, c, is_signed)) return;
    Elementwise<QuantiseQuotient, Code, float, float, float>::routine(tile, a, b, c);
  }
};

template <class Code>
struct DequantiseCodes {
  template <class D, class Codes, class V>
  static HWY_INLINE V apply(D d, Codes codes, V zero_point, V scale) {
    const V number = hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), codes));
    return hn::Mul(hn::Sub(number, zero_point), scale);
  }

  static constexpr TileRoutine routine =
      Elementwise<DequantiseCodes, float, Code, float, float>::routine;
};

struct ScaleSums {
  template <class D, class Sums, class V>
  static HWY_INLINE V apply(D d, Sums sums, V scale, V bias) {
    return hn::Add(rounded_product(d, hn::ConvertTo(d, sums), scale), bias);
  }
};

template <class T>
TileRoutine find_ordering(Op op) {
  using enum ir::ScalarOp;
  if (const auto found = among<T, Binary, min, max>(op)) return found;
  return among<T, Comparison, less, less_equal>(op);
}

template <class T>
TileRoutine find_signed(Op op) {
  using enum ir::ScalarOp;
  if (const auto found = among<T, Unary, neg, abs, sign>(op)) return found;
  return find_ordering<T>(op);
}

// What gives the same bits whether integers are signed or not.
template <class Bits>
TileRoutine find_modular(Op op) {
  using enum ir::ScalarOp;
  if (op == bit_not) return Unary<bit_not>::routine<Bits>;
  if (op == equal) return Comparison<equal>::routine<Bits>;
  return among<Bits, Binary, add, sub, mul, bit_and, bit_or, bit_xor>(op);
}

// Types that are rare have few routines or none, and are computed in a wider one.
template <class T>
TileRoutine find_integer(Op op) {
  using enum ir::ScalarOp;
  using Bits = std::make_unsigned_t<T>;
  if (const auto found = find_modular<Bits>(op)) return found;
  if constexpr (std::is_same_v<T, uint8_t>) {
    return find_ordering<T>(op);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return among<T, Binary, min, max>(op);
  } else {
    if (op == shift_left) return Binary<shift_left>::routine<Bits>;
    if (op == shift_right) return Binary<shift_right>::routine<T>;
    if constexpr (std::is_signed_v<T>) return find_signed<T>(op);
    return nullptr;
  }
}

TileRoutine find_boolean(Op op) {
  if (op == Op::bit_not) return Elementwise<LogicalNot, uint8_t, uint8_t>::routine;
  return op >= Op::min ? find_integer<uint8_t>(op) : nullptr;
}

template <class T>
TileRoutine find_float(Op op) {
  using enum ir::ScalarOp;
  if (op == equal) return Comparison<equal>::routine<T>;
  if (const auto found = among<T, Binary, add, sub, mul, div>(op)) return found;
  if (const auto found = among<T, Unary, floor, ceil, round, sqrt, log>(op)) return found;
  if constexpr (std::is_same_v<T, float>) {
    if (const auto found = among<T, Unary, exp, tanh, erf, sigmoid, softplus>(op)) return found;
  }
  return find_signed<T>(op);
}

TileRoutine find_arithmetic(Op op, DType argument) {
  switch (argument) {
    case DType::f32: return find_float<float>(op);
    case DType::f64: return find_float<double>(op);
    case DType::i32: return find_integer<int32_t>(op);
    case DType::i64: return find_integer<int64_t>(op);
    case DType::u32: return find_integer<uint32_t>(op);
    case DType::u64: return find_integer<uint64_t>(op);
    case DType::u8: return find_integer<uint8_t>(op);
    case DType::i8: return find_integer<int8_t>(op);
    case DType::i16: return among<int16_t, Comparison, Op::equal, Op::less, Op::less_equal>(op);
    case DType::boolean: return find_boolean(op);
    default: return nullptr;
  }
}

TileRoutine find_idiom(Idiom idiom) {
  switch (idiom) {
    case Idiom::multiply_add: return Chain<Idiom::multiply_add>::routine<float, float, float>;
    case Idiom::clamp: return Chain<Idiom::clamp>::routine<float, float, float>;
    case Idiom::leaky_relu: return Chain<Idiom::leaky_relu>::routine<float, float>;
    case Idiom::gelu_erf: return Chain<Idiom::gelu_erf>::routine<float>;
    case Idiom::gelu_tanh: return Chain<Idiom::gelu_tanh>::routine<float>;
    case Idiom::silu: return Chain<Idiom::silu>::routine<float>;
    case Idiom::hard_swish: return Chain<Idiom::hard_swish>::routine<float>;
    case Idiom::float_difference:
      return Elementwise<FloatDifference, float, int32_t, int32_t>::routine;
    case Idiom::quantise_u8: return Quantise<uint8_t>::routine;
    case Idiom::quantise_i8: return Quantise<int8_t>::routine;
    case Idiom::quantise_quotient_u8: return QuantiseQuotient<uint8_t>::routine;
    case Idiom::quantise_quotient_i8: return QuantiseQuotient<int8_t>::routine;
    case Idiom::quantise_quotient_u16: return QuantiseQuotient<uint16_t>::routine;
    case Idiom::quantise_quotient_i16: return QuantiseQuotient<int16_t>::routine;
    case Idiom::dequantise_u8: return DequantiseCodes<uint8_t>::routine;
    case Idiom::dequantise_i8: return DequantiseCodes<int8_t>::routine;
    case Idiom::scale_sums: return Elementwise<ScaleSums, float, int32_t, float, float>::routine;
  }
  return nullptr;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

TileRoutine arithmetic_routine(ir::ScalarOp op, DType argument) {
  return RINGLET_DISPATCH(find_arithmetic)(op, argument);
}

TileRoutine idiom_routine(Idiom idiom) { return RINGLET_DISPATCH(find_idiom)(idiom); }

}  // namespace ringlet::cpu
#endif
