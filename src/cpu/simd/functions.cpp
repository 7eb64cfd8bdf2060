// Tile routines for the functions that are long: trigonometry, powers, division with a remainder,
// and the transcendental functions of f64.
//
// Each has SIMD code for ordinary arguments, which is within a few units in the last place. The
// reference computes the other lanes, so NaNs, infinities and huge angles need no code here.
#include "cpu/simd/dispatch.hpp"
#include "reference/scalar.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/functions.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/math-inl.hpp"
#include "cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using Op = ir::ScalarOp;

template <class D>
struct Attempt {
  hn::Vec<D> value;
  hn::Mask<D> is_right;
};

template <class D, class V>
HWY_NOINLINE V by_reference(Op op, D d, V a, V b) {
  using T = hn::TFromD<D>;
  HWY_ALIGN std::array<T, hn::MaxLanes(D())> first;
  HWY_ALIGN std::array<T, hn::MaxLanes(D())> second;
  hn::Store(a, d, first.data());
  hn::Store(b, d, second.data());
  auto* out = reinterpret_cast<std::byte*>(first.data());
  const std::array<reference::Block, 2> blocks{
      {{dtype_of<T>(), out}, {dtype_of<T>(), reinterpret_cast<std::byte*>(second.data())}}};
  reference::compute_block({op, dtype_of<T>()}, std::span(blocks).first(arity(op)), out,
                           std::ssize(first));
  return hn::Load(d, first.data());
}

template <Op Kind, class D, class V>
HWY_INLINE V completed(D d, const Attempt<D>& attempt, V a, V b) {
  if (HWY_LIKELY(hn::AllTrue(d, attempt.is_right))) return attempt.value;
  return hn::IfThenElse(attempt.is_right, attempt.value, by_reference(Kind, d, a, b));
}

// Computes a function of f32 in f64, half a vector at a time.
template <class Function, class D, class... V>
HWY_INLINE hn::Vec<D> in_doubles(D d, V... arguments) {
  const hn::Repartition<double, D> wide;
  const hn::Half<D> half;
  const auto low = Function::apply(wide, hn::PromoteLowerTo(wide, arguments)...);
  const auto high = Function::apply(wide, hn::PromoteUpperTo(wide, arguments)...);
  return hn::Combine(d, hn::DemoteTo(half, high), hn::DemoteTo(half, low));
}

// The limits are Highway's, but for the angles of f64: their reduction is exact up to 2^26 times
// pi.
template <Op Kind, class D, class V>
HWY_INLINE Attempt<D> attempt(D d, V x) {
  using T = hn::TFromD<D>;
  const V one = hn::Set(d, 1);
  const V size = hn::Abs(x);
  const V largest_exponent = hn::Set(d, sizeof(T) == 4 ? 88 : 706);
  [[maybe_unused]] const auto is_number = hn::Eq(x, x);
  [[maybe_unused]] const auto is_angle = hn::Le(size, hn::Set(d, sizeof(T) == 4 ? 39000 : 1 << 26));
  [[maybe_unused]] const auto is_exponent = hn::Le(size, largest_exponent);
  if constexpr (Kind == Op::sin) return {hn::Sin(d, x), is_angle};
  if constexpr (Kind == Op::cos) return {hn::Cos(d, x), is_angle};
  if constexpr (Kind == Op::tan) return {hn::Div(hn::Sin(d, x), hn::Cos(d, x)), is_angle};
  if constexpr (Kind == Op::asin) return {hn::Asin(d, x), hn::Le(size, one)};
  if constexpr (Kind == Op::acos) return {hn::Acos(d, x), hn::Le(size, one)};
  if constexpr (Kind == Op::atan) return {hn::Atan(d, x), is_number};
  if constexpr (Kind == Op::sinh) return {hn::Sinh(d, x), is_exponent};
  if constexpr (Kind == Op::tanh) return {hn::Tanh(d, x), is_number};
  if constexpr (Kind == Op::asinh) return {hn::Asinh(d, x), hn::IsFinite(x)};
  if constexpr (Kind == Op::atanh) return {hn::Atanh(d, x), hn::Lt(size, one)};
  if constexpr (Kind == Op::exp) return {hn::Exp(d, x), hn::Le(x, largest_exponent)};
  if constexpr (Kind == Op::acosh) {
    return {hn::IfThenElse(hn::Lt(x, one), hn::NaN(d), hn::Acosh(d, x)), hn::IsFinite(x)};
  }
  if constexpr (Kind == Op::cosh) {
    const V power = hn::Exp(d, size);
    return {hn::Mul(hn::Add(power, hn::Div(one, power)), hn::Set(d, 0.5)), is_exponent};
  }
  if constexpr (Kind == Op::sigmoid) {
    const V small = hn::Exp(d, hn::Neg(size));
    return {hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small)), is_exponent};
  }
  if constexpr (Kind == Op::softplus) {
    return {hn::Add(hn::ZeroIfNegative(x), hn::Log1p(d, hn::Exp(d, hn::Neg(size)))), is_number};
  }
}

// Out of line, so that whole vectors and tails share the code.
template <Op Kind>
struct Curve {
  template <class D, class V>
  static HWY_NOINLINE V apply(D d, V x) {
    const Attempt<D> first = attempt<Kind>(d, x);
    if constexpr (std::is_same_v<hn::TFromD<D>, float> && (Kind == Op::sin || Kind == Op::cos)) {
      if (HWY_LIKELY(hn::AllTrue(d, first.is_right))) return first.value;
      return hn::IfThenElse(first.is_right, first.value, in_doubles<Curve>(d, x));
    } else {
      return completed<Kind>(d, first, x, x);
    }
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Curve, T, T>::routine;
};

// The next two take f64 lanes that hold f32 values, and the spare bits make them simple.

template <class D, class V>
HWY_INLINE Attempt<D> power(D d, V base, V exponent) {
  const V zero = hn::Zero(d);
  const V product = hn::Mul(exponent, log(d, hn::Abs(base)));
  const V logarithm = hn::IfThenZeroElse(hn::Eq(exponent, zero), product);
  const V size = hn::Exp(d, hn::Min(logarithm, hn::Set(d, 100)));  // That overflows an f32.
  const auto is_number = hn::Eq(logarithm, logarithm);
  const auto is_negative = hn::IsNegative(base);
  if (hn::AllFalse(d, is_negative)) return {size, is_number};
  const V half = hn::Mul(exponent, hn::Set(d, 0.5));
  const auto is_whole = hn::Eq(exponent, hn::Floor(exponent));
  return {hn::IfThenElse(hn::Eq(half, hn::Floor(half)), size, hn::CopySignToAbs(size, base)),
          hn::And(is_number, hn::Or(hn::Not(is_negative), is_whole))};
}

// From a remainder with the dividend's sign to one with the divisor's.
template <class D, class V>
HWY_INLINE V toward_divisor(D d, V rest, V divisor) {
  const auto differs =
      hn::AndNot(hn::Eq(rest, hn::Zero(d)), hn::IsNegative(hn::Xor(rest, divisor)));
  return hn::IfThenElse(differs, hn::Add(rest, divisor), rest);
}

// With a quotient of 24 bits, every step is exact.
template <Op Kind, class D, class V>
HWY_INLINE Attempt<D> real_remainder(D d, V a, V b) {
  const V quotient = hn::Trunc(hn::Div(a, b));
  const V rest = hn::NegMulAdd(quotient, b, a);
  const auto is_exact = hn::And(hn::Lt(hn::Abs(quotient), hn::Set(d, 0x1p24)), hn::IsFinite(b));
  return {Kind == Op::rem ? hn::CopySign(rest, a) : hn::CopySign(toward_divisor(d, rest, b), b),
          hn::Or(is_exact, hn::Eq(b, hn::Zero(d)))};
}

// Of i64. Below 2^52, a quotient in f64 is never rounded up to a whole number.
template <Op Kind, class D, class V>
HWY_INLINE Attempt<D> integer_division(D d, V a, V b) {
  const hn::RebindToFloat<D> df;
  const auto is_undefined = hn::Eq(b, hn::Zero(d));
  const auto dividend = hn::ConvertTo(df, a);
  V y = hn::ConvertInRangeTo(d, hn::Div(dividend, hn::ConvertTo(df, b)));
  if constexpr (Kind != Op::div) y = hn::Sub(a, hn::Mul(y, b));
  if constexpr (Kind == Op::mod) y = toward_divisor(d, y, b);
  return {hn::IfThenZeroElse(is_undefined, y),
          hn::RebindMask(d, hn::Lt(hn::Abs(dividend), hn::Set(df, 0x1p52)))};
}

template <Op Kind>
struct Pair {
  template <class D, class V>
  static HWY_NOINLINE V apply(D d, V a, V b) {
    using T = hn::TFromD<D>;
    if constexpr (std::is_same_v<T, float>) {
      return in_doubles<Pair>(d, a, b);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      return completed<Kind>(d, integer_division<Kind>(d, a, b), a, b);
    } else if constexpr (Kind == Op::pow) {
      return completed<Kind>(d, power(d, a, b), a, b);
    } else {
      return completed<Kind>(d, real_remainder<Kind>(d, a, b), a, b);
    }
  }

  template <class T>
  static constexpr TileRoutine routine = Elementwise<Pair, T, T, T>::routine;
};

TileRoutine find_function(Op op, DType argument) {
  using enum ir::ScalarOp;
  if (argument == DType::i64) return among<int64_t, Pair, div, rem, mod>(op);
  if (argument == DType::f64) {
    return among<double, Curve, exp, sin, cos, asin, acos, atan, tanh, sigmoid, softplus>(op);
  }
  if (argument != DType::f32) return nullptr;
  if (const auto found = among<float, Pair, rem, mod, pow>(op)) return found;
  return among<float, Curve, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh>(op);
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

TileRoutine function_routine(ir::ScalarOp op, DType argument) {
  return RINGLET_DISPATCH(find_function)(op, argument);
}

}  // namespace ringlet::cpu
#endif
