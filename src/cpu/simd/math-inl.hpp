// Transcendental functions and activations on vectors of f32.
//
// Each is within a few units in the last place, and gives infinities and NaNs as <cmath> does. The
// coefficients are minimax fits of the relative error, lowest power first.
//
// Highway includes this file once for each instruction set, which is what the guard allows.
#if defined(RINGLET_CPU_SIMD_MATH_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_MATH_INL_HPP
#undef RINGLET_CPU_SIMD_MATH_INL_HPP
#else
#define RINGLET_CPU_SIMD_MATH_INL_HPP
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D, class V, class... Higher>
HWY_INLINE V polynomial(D d, [[maybe_unused]] V x, float lowest, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return hn::Set(d, lowest);
  } else {
    return hn::MulAdd(polynomial(d, x, higher...), x, hn::Set(d, lowest));
  }
}

// NaN wins in both.
template <class D, class V>
HWY_INLINE V minimum(D d, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::Or(hn::Min(a, b), hn::VecFromMask(d, hn::IsEitherNaN(a, b)));
  } else {
    return hn::Min(a, b);
  }
}

template <class D, class V>
HWY_INLINE V maximum(D d, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::Or(hn::Max(a, b), hn::VecFromMask(d, hn::IsEitherNaN(a, b)));
  } else {
    return hn::Max(a, b);
  }
}

// Writes exp(x) as fraction * 2^n. Returns the fraction, and leaves n + 127 in the low bits of
// `biased`: adding 1.5 * 2^23 rounds a float to an integer and puts that in its mantissa.
template <class D, class V>
HWY_INLINE V exp_fraction(D d, V x, V& biased) {
  const V shift = hn::Set(d, 0x1.8p23F + 127);
  biased = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const V n = hn::Sub(biased, shift);
  // ln 2 is in two parts, and the first is short enough for its product to be exact.
  V r = hn::NegMulAdd(n, hn::Set(d, 0x1.62ep-1F), x);
  r = hn::NegMulAdd(n, hn::Set(d, static_cast<float>(std::numbers::ln2 - 0x1.62ep-1)), r);
  return polynomial(d, r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.0083687352F,
                    0.00138145592F);
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  const hn::RebindToSigned<D> di;
  V biased;
  const V fraction = exp_fraction(d, x, biased);
  // Two half-sized powers reach the subnormals and the largest floats, which one cannot.
  const auto twice = hn::Sub(hn::BitCast(di, biased), hn::BitCast(di, hn::Set(d, 0x1.8p23F - 127)));
  const auto half = hn::ShiftRight<1>(twice);
  V y = hn::Mul(fraction, hn::BitCast(d, hn::ShiftLeft<23>(half)));
  y = hn::Mul(y, hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(twice, half))));
  y = hn::IfThenElse(hn::Gt(x, hn::Set(d, 89.0F)), hn::Inf(d), y);
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -104.0F)), y);
}

// A faster exp for x <= 0, which gives zero in place of a subnormal.
template <class D, class V>
HWY_INLINE V exp_of_negative(D d, V x) {
  const hn::RebindToSigned<D> di;
  V biased;
  const V fraction = exp_fraction(d, x, biased);
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(di, biased)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.33F)), hn::Mul(fraction, power));
}

template <class D, class V>
HWY_INLINE V log(D d, V x) {
  const V zero = hn::Zero(d);
  V y = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), hn::Log(d, x), x);
  y = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), y);
  return hn::IfThenElse(hn::Lt(x, zero), hn::NaN(d), y);
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_of_negative(d, hn::Or(x, hn::SignBit(d)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

// max(x, 0) + log(1 + e), where e = exp(-|x|) and log(1 + e) = 2 atanh(e / (2 + e)).
template <class D, class V>
HWY_INLINE V softplus(D d, V x) {
  const V small = exp_of_negative(d, hn::Or(x, hn::SignBit(d)));
  const V s = hn::Div(small, hn::Add(small, hn::Set(d, 2.0F)));
  const V series =
      polynomial(d, hn::Mul(s, s), 2.0F, 0.66666317F, 0.400249094F, 0.279606014F, 0.281783342F);
  return hn::MulAdd(s, series, hn::ZeroIfNegative(x));
}

// Makes an odd function exactly 1 or -1 from `limit` on, and keeps it between those before.
template <class D, class V>
HWY_INLINE V level_off(D d, V x, V y, float limit) {
  const V one = hn::Set(d, 1.0F);
  const auto is_level = hn::Or(hn::Ge(hn::Abs(x), hn::Set(d, limit)), hn::Gt(hn::Abs(y), one));
  return hn::IfThenElse(is_level, hn::CopySignToAbs(one, x), y);
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V t = hn::Mul(x, x);
  const V p = polynomial(d, t, 1.0F, 0.133810252F, 0.0034955875F, 2.06090735e-5F, 1.33546525e-8F);
  const V q = polynomial(d, t, 1.0F, 0.467143416F, 0.0258769803F, 3.28563387e-4F, 7.7765543e-7F);
  return level_off(d, x, hn::Div(hn::Mul(x, p), q), 9.0F);
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V t = hn::Mul(x, x);
  const V p = polynomial(d, t, 1.12837911F, 0.190407276F, 0.0527488366F, 0.00376565359F,
                         2.84883863e-4F, 2.05008496e-6F);
  const V q = polynomial(d, t, 1.0F, 0.502076805F, 0.114109449F, 0.0149692893F, 0.00116254494F,
                         3.80917481e-5F);
  return level_off(d, x, hn::Div(hn::Mul(x, p), q), 3.92F);
}

// x * (1 + gate) / 2
template <class D, class V>
HWY_INLINE V gated(D d, V x, V gate) {
  const V half = hn::Mul(x, hn::Set(d, 0.5F));
  return hn::MulAdd(half, gate, half);
}

template <class D, class V>
HWY_INLINE V gelu_erf(D d, V x) {
  return gated(d, x, erf(d, hn::Mul(x, hn::Set(d, std::numbers::sqrt2_v<float> / 2))));
}

template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  constexpr auto slope = static_cast<float>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return gated(d, x, tanh(d, hn::Mul(x, polynomial(d, hn::Mul(x, x), slope, slope * 0.044715F))));
}

template <class D, class V>
HWY_INLINE V silu(D d, V x) {
  return hn::Mul(x, sigmoid(d, x));
}

template <class D, class V>
HWY_INLINE V hard_swish(D d, V x) {
  const V gate = polynomial(d, x, 0.5F, 1.0F / 6);
  return hn::Mul(x, hn::Min(hn::Max(gate, hn::Zero(d)), hn::Set(d, 1.0F)));
}

// Applies a scalar function to each lane.
template <class D, class V>
HWY_NOINLINE V each_lane(D d, V x, float (*function)(float)) {
  HWY_ALIGN float lanes[hn::MaxLanes(D())];  // NOLINT(*-c-arrays)
  hn::Store(x, d, lanes);
  for (size_t lane = 0; lane < hn::Lanes(d); ++lane) lanes[lane] = function(lanes[lane]);
  return hn::Load(d, lanes);
}

// Whether Highway's Sin and Cos are accurate for every lane.
template <class D, class V>
HWY_INLINE bool is_modest_angle(D d, V x) {
  return hn::AllTrue(d, hn::Le(hn::Abs(x), hn::Set(d, 39000.0F)));
}

template <class D, class V>
HWY_INLINE V sin(D d, V x) {
  return is_modest_angle(d, x) ? hn::Sin(d, x) : each_lane(d, x, ::sinf);
}

template <class D, class V>
HWY_INLINE V cos(D d, V x) {
  return is_modest_angle(d, x) ? hn::Cos(d, x) : each_lane(d, x, ::cosf);
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
