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

// NaN wins in both. An x86 Min or Max gives its second argument if either is NaN.
template <class D, class V>
HWY_INLINE V minimum([[maybe_unused]] D d, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>() && HWY_TARGET <= HWY_AVX3) {
    return hn::IfThenElse(hn::Eq(a, a), hn::Min(a, b), a);
  } else if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::Or(hn::Min(a, b), hn::VecFromMask(d, hn::IsEitherNaN(a, b)));
  } else {
    return hn::Min(a, b);
  }
}

template <class D, class V>
HWY_INLINE V maximum([[maybe_unused]] D d, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>() && HWY_TARGET <= HWY_AVX3) {
    return hn::IfThenElse(hn::Eq(a, a), hn::Max(a, b), a);
  } else if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::Or(hn::Max(a, b), hn::VecFromMask(d, hn::IsEitherNaN(a, b)));
  } else {
    return hn::Max(a, b);
  }
}

// exp(x) = 2^n * (1 + r * series), where r is small.
template <class V>
struct Exponent {
  V biased;  // Has n + 127 in its low bits.
  V n;
  V r;
  V series;
};

template <class D, class V>
HWY_INLINE Exponent<V> split_exponent(D d, V x) {
  // Adding 1.5 * 2^23 rounds a float to an integer, and puts that in its mantissa.
  const V shift = hn::Set(d, 0x1.8p23F + 127);
  const V biased = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const V n = hn::Sub(biased, shift);
  // ln 2 is in two parts, and the first is short enough for its product to be exact.
  V r = hn::NegMulAdd(n, hn::Set(d, 0x1.62ep-1F), x);
  r = hn::NegMulAdd(n, hn::Set(d, static_cast<float>(std::numbers::ln2 - 0x1.62ep-1)), r);
  return {biased, n, r,
          polynomial(d, r, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.0083687352F,
                     0.00138145592F)};
}

// 2^n, given n + 127 in the low bits of each lane.
template <class D, class Bits>
HWY_INLINE hn::Vec<D> power_of_two(D d, Bits biased) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), biased)));
}

// AVX-512 scales by any power of two in one instruction. Below `least` the result is zero.
template <class D, class V>
HWY_INLINE V exp_by_scaling(D d, V x, float least) {
  const auto [biased, n, r, series] = split_exponent(d, x);
  const V mantissa = hn::MulAdd(r, series, hn::Set(d, 1.0F));
  return hn::MulByFloorPow2(hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, least)), mantissa), n);
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  if constexpr (HWY_TARGET <= HWY_AVX3) {
    return exp_by_scaling(d, hn::Min(hn::Set(d, 89.0F), x), -104.0F);
  }
  const hn::RebindToSigned<D> di;
  const auto [biased, n, r, series] = split_exponent(d, x);
  const V mantissa = hn::MulAdd(r, series, hn::Set(d, 1.0F));
  if (HWY_LIKELY(hn::AllTrue(d, hn::Lt(hn::Abs(x), hn::Set(d, 87.0F))))) {
    return hn::Mul(mantissa, power_of_two(d, biased));
  }
  // Two half-sized powers reach the subnormals and the largest floats, which one cannot.
  const auto twice = hn::Sub(hn::BitCast(di, biased), hn::BitCast(di, hn::Set(d, 0x1.8p23F - 127)));
  const auto half = hn::ShiftRight<1>(twice);
  V y = hn::Mul(mantissa, power_of_two(d, half));
  y = hn::Mul(y, power_of_two(d, hn::Sub(twice, half)));
  y = hn::IfThenElse(hn::Gt(x, hn::Set(d, 89.0F)), hn::Inf(d), y);
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -104.0F)), y);
}

// What becomes of a result below 2^-126. A weight or a gate may be flushed to zero, since it only
// scales another number, and on many processors a subnormal factor is slow.
enum class Subnormals : uint8_t { kept, flushed };

// A faster exp for x <= 0.
template <Subnormals Small = Subnormals::kept, class D, class V>
HWY_INLINE V exp_of_negative(D d, V x) {
  if constexpr (HWY_TARGET <= HWY_AVX3) {
    return exp_by_scaling(d, x, Small == Subnormals::flushed ? -87.33F : -104.0F);
  }
  const auto [biased, n, r, series] = split_exponent(d, x);
  const V mantissa = hn::MulAdd(r, series, hn::Set(d, 1.0F));
  if constexpr (Small == Subnormals::flushed) {
    const V y = hn::Mul(mantissa, power_of_two(d, biased));
    return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.33F)), y);
  } else {
    // 2^64 times the result is normal, so that only the last product can round to a subnormal.
    const V raised = hn::Mul(mantissa, power_of_two(d, hn::Add(biased, hn::Set(d, 64.0F))));
    return hn::Mul(hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -104.0F)), raised),
                   hn::Set(d, 0x1p-64F));
  }
}

template <class D, class V>
HWY_INLINE V log(D d, V x) {
  const V zero = hn::Zero(d);
  V y = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), hn::Log(d, x), x);
  y = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), y);
  return hn::IfThenElse(hn::Lt(x, zero), hn::NaN(d), y);
}

template <Subnormals Small = Subnormals::kept, class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_of_negative<Small>(d, hn::Or(x, hn::SignBit(d)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

// max(x, 0) + log(1 + e), where e = exp(-|x|) and log(1 + e) = 2 atanh(s / 2), s = e / (1 + e / 2).
template <class D, class V>
HWY_INLINE V softplus(D d, V x) {
  const V small = exp_of_negative(d, hn::Or(x, hn::SignBit(d)));
  const V s = hn::Div(small, hn::MulAdd(small, hn::Set(d, 0.5F), hn::Set(d, 1.0F)));
  const V series = polynomial(d, hn::Mul(s, s), 1.0F, 0.66666317F / 8, 0.400249094F / 32,
                              0.279606014F / 128, 0.281783342F / 512);
  return hn::MulAdd(s, series, hn::ZeroIfNegative(x));
}

// With w = exp(x) - 1, tanh(x / 2) is w / (w + 2), which is accurate near 0, and also
// 1 - 2 / (w + 2), which is accurate near 1.
template <class D, class V>
HWY_INLINE V tanh_of_half(D d, V x) {
  const V level = hn::Set(d, 20.0F);  // Where the result is 1.
  const V size = hn::IfThenElse(hn::Gt(hn::Abs(x), level), level, hn::Abs(x));
  const auto [biased, n, r, series] = split_exponent(d, size);
  const V power = power_of_two(d, biased);
  const V w = hn::MulAdd(hn::Mul(power, r), series, hn::Sub(power, hn::Set(d, 1.0F)));
  const V two = hn::Set(d, 2.0F);
  const V smaller_part = hn::Div(hn::Min(w, two), hn::Add(w, two));
  const V y = hn::IfThenElse(hn::Gt(w, two), hn::Sub(hn::Set(d, 1.0F), smaller_part), smaller_part);
  return hn::CopySignToAbs(y, x);
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  return tanh_of_half(d, hn::Add(x, x));
}

// 2 atanh(erf(x)), which is nearly a cubic. The fit ends at 4, where erf has reached 1.
template <class D, class V>
HWY_INLINE V erf_logit(D d, V x) {
  const V square = hn::Min(hn::Mul(x, x), hn::Set(d, 16.0F));
  return hn::Mul(x, polynomial(d, square, 2.25675845F, 0.20553799F, -3.84746905e-4F, -1.2352271e-3F,
                               1.70563886e-4F, -9.26642315e-6F, -1.28310617e-7F, 3.62152903e-8F,
                               -1.10829113e-9F));
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  return tanh_of_half(d, erf_logit(d, x));
}

// Both GELUs use (1 + tanh(u / 2)) / 2 = sigmoid(u), which does not cancel in the negative tail.
template <class D, class V>
HWY_INLINE V gelu_erf(D d, V x) {
  const V scaled = hn::Mul(x, hn::Set(d, std::numbers::sqrt2_v<float> / 2));
  return hn::Mul(x, sigmoid<Subnormals::flushed>(d, erf_logit(d, scaled)));
}

template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  constexpr auto slope = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const V logit = hn::Mul(x, polynomial(d, hn::Mul(x, x), slope, slope * 0.044715F));
  return hn::Mul(x, sigmoid<Subnormals::flushed>(d, logit));
}

template <class D, class V>
HWY_INLINE V silu(D d, V x) {
  return hn::Mul(x, sigmoid<Subnormals::flushed>(d, x));
}

template <class D, class V>
HWY_INLINE V hard_swish(D d, V x) {
  const V gate = polynomial(d, x, 0.5F, 1.0F / 6);
  return hn::Mul(x, hn::Min(hn::Max(gate, hn::Zero(d)), hn::Set(d, 1.0F)));
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
