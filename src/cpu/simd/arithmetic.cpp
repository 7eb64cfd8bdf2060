// Tile routines for arithmetic, comparisons and idioms.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/arithmetic.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/math-inl.hpp"
#include "cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using Op = ir::ScalarOp;

template <Op Kind>
struct Unary {
  template <class D, class V>
  static HWY_INLINE V apply([[maybe_unused]] D d, V x) {
    if constexpr (Kind == Op::neg) return hn::Neg(x);
    if constexpr (Kind == Op::abs) return hn::Abs(x);
    if constexpr (Kind == Op::bit_not) return hn::Not(x);
    if constexpr (Kind == Op::floor) return hn::Floor(x);
    if constexpr (Kind == Op::ceil) return hn::Ceil(x);
    if constexpr (Kind == Op::round) return hn::Round(x);
    if constexpr (Kind == Op::sqrt) return hn::Sqrt(x);
    if constexpr (Kind == Op::exp) return exp(d, x);
    if constexpr (Kind == Op::log) return log(d, x);
    if constexpr (Kind == Op::sin) return sin(d, x);
    if constexpr (Kind == Op::cos) return cos(d, x);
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
    if constexpr (HWY_TARGET == HWY_AVX2) {  // By halves, which spares a slow permutation.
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

  static constexpr TileRoutine routine =
      Elementwise<QuantiseQuotient, Code, float, float, float>::routine;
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

// The routine for `op` on T, if `op` is among those listed.
template <class T, template <Op> class Family, Op... Listed>
TileRoutine among(Op op) {
  TileRoutine found = nullptr;
  ((found = op == Listed ? Family<Listed>::template routine<T> : found), ...);
  return found;
}

template <class T>
TileRoutine find_numeric(Op op) {
  using enum ir::ScalarOp;
  if (const auto found = among<T, Unary, neg, abs>(op)) return found;
  if (const auto found = among<T, Binary, add, sub, mul, min, max>(op)) return found;
  return among<T, Comparison, equal, less, less_equal>(op);
}

template <class T>
TileRoutine find_bitwise(Op op) {
  using enum ir::ScalarOp;
  return among<T, Binary, bit_and, bit_or, bit_xor>(op);
}

template <class T>
TileRoutine find_integer(Op op) {
  if (op == Op::bit_not) return Unary<Op::bit_not>::routine<T>;
  if (const auto found = find_bitwise<T>(op)) return found;
  return find_numeric<T>(op);
}

TileRoutine find_boolean(Op op) {
  if (op == Op::bit_not) return Elementwise<LogicalNot, uint8_t, uint8_t>::routine;
  if (op == Op::equal) return Comparison<Op::equal>::routine<uint8_t>;
  return find_bitwise<uint8_t>(op);
}

TileRoutine find_float(Op op) {
  using enum ir::ScalarOp;
  if (op == div) return Binary<div>::routine<float>;
  if (const auto found = find_numeric<float>(op)) return found;
  return among<float, Unary, floor, ceil, round, sqrt, exp, log, sin, cos, tanh, erf, sigmoid,
               softplus>(op);
}

TileRoutine find_arithmetic(Op op, DType argument) {
  switch (argument) {
    case DType::f32: return find_float(op);
    case DType::i32: return find_integer<int32_t>(op);
    case DType::i64: return find_integer<int64_t>(op);
    case DType::u8: return among<uint8_t, Binary, Op::min, Op::max>(op);
    case DType::i8: return among<int8_t, Binary, Op::min, Op::max>(op);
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

HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_idiom);

TileRoutine arithmetic_routine(ir::ScalarOp op, DType argument) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(op, argument);
}

TileRoutine idiom_routine(Idiom idiom) { return HWY_DYNAMIC_DISPATCH(find_idiom)(idiom); }

}  // namespace ringlet::cpu
#endif
