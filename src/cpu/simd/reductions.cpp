#include "cpu/simd/reductions.hpp"

#include <algorithm>
#include <array>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/fold-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t lanes = hn::MaxLanes(d);
constexpr float infinity = std::numeric_limits<float>::infinity();

// A maximum that may overlook a NaN.
struct Peak {
  static constexpr float identity = -infinity;
  static HWY_INLINE V step(V a, V b) { return hn::Max(a, b); }
  static HWY_INLINE float finish(V x) { return hn::ReduceMax(d, x); }
};

// What fold() makes of each element.

struct SquaredDistance {
  float centre;

  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const {
    const V distance = hn::Sub(x, hn::Set(d, centre));
    return hn::Mul(distance, distance);
  }
};

template <Subnormals Small>
struct StoredExponential {
  float peak;
  float* out;
  const float* next = nullptr;  // A row for the cache to fetch meanwhile.

  HWY_INLINE V operator()(V x, int64_t at, int64_t count) const {
    if (next != nullptr) __builtin_prefetch(next + at);
    const V power = exp_of_negative<Small>(d, hn::Sub(x, hn::Set(d, peak)));
    store(power, out + at, count);
    return power;
  }
};

// The sum of a row's exponentials, less 1. The peak's own 1 never enters the sum, where it would
// swamp tiny probabilities. Runs of 64 vectors are added up apart, which keeps a long sum accurate.
// Meanwhile the cache fetches what is `ahead` of the row, and where its result will go.
HWY_INLINE float sum_below_peak(const float* x, int64_t length, float peak, int64_t ahead,
                                const float* out) {
  const V one = hn::Set(d, 1.0F);
  V total = hn::Zero(d);
  V ties = hn::Zero(d);
  for (int64_t start = 0; start < length; start += 64 * lanes) {
    V part = hn::Zero(d);
    const int64_t run = std::min(64 * lanes, length - start);
    for_vectors<float>(run, [&](int64_t at, int64_t count) HWY_ATTR {
      __builtin_prefetch(x + start + at + ahead);
      __builtin_prefetch(out + start + at, 1);
      const V scores = count == lanes
                           ? hn::LoadU(d, x + start + at)
                           : hn::LoadNOr(hn::Set(d, -infinity), d, x + start + at, count);
      const V drop = hn::Sub(scores, hn::Set(d, peak));
      const auto is_peak = hn::Eq(drop, hn::Zero(d));
      ties = hn::MaskedAddOr(ties, is_peak, ties, one);
      part = hn::MaskedAddOr(part, hn::Not(is_peak), part, exp_of_negative(d, drop));
    });
    total = hn::Add(total, part);
  }
  return hn::ReduceSum(d, total) + (hn::ReduceSum(d, ties) - 1);
}

// What a softmax multiplies by, given its sum, or a log-softmax subtracts, given its sum less 1.
HWY_INLINE V normaliser(V total, bool is_log) {
  if (!is_log) return hn::Div(hn::Set(d, 1.0F), total);
  return hn::IfThenElse(hn::IsNaN(total), total, hn::Log1p(d, total));
}

// Short rows go through each stage together, so that one need not wait for another's total.
// This many stay in L1.
int64_t rows_at_once(int64_t length) { return std::clamp<int64_t>(2048 / length, 1, lanes); }

// A NaN spoils the whole row through the sum, so the peak need not see it.
void softmax(const float* x, int64_t rows, int64_t length, bool is_log, float* out) {
  HWY_ALIGN std::array<float, lanes> peaks;
  HWY_ALIGN std::array<float, lanes> totals{};
  for (const int64_t most = rows_at_once(length); rows > 0; rows -= most) {
    const int64_t some = std::min(rows, most);
    const int64_t ahead = rows >= 2 * some ? some * length : 0;
    for (int64_t row = 0; row < some; ++row) peaks[row] = fold<Peak>(x + row * length, length);
    for (int64_t row = 0; row < some; ++row) {
      const float* line = x + row * length;
      if (is_log) {
        totals[row] = sum_below_peak(line, length, peaks[row], ahead, out + row * length);
      } else {
        const StoredExponential<Subnormals::kept> term{peaks[row], out + row * length,
                                                       line + ahead};
        totals[row] = fold<Sum<float>>(line, length, term);
      }
    }
    hn::Store(normaliser(hn::Load(d, totals.data()), is_log), d, totals.data());
    for (int64_t row = 0; row < some; ++row, x += length, out += length) {
      const V peak = hn::Set(d, peaks[row]);
      const V last = hn::Set(d, totals[row]);
      for_vectors<float>(length, [=](int64_t at, int64_t count) HWY_ATTR {
        store(is_log ? hn::Sub(hn::Sub(load(x + at, count), peak), last)
                     : hn::Mul(load(out + at, count), last),
              out + at, count);
      });
    }
  }
}

// Runs of 64 terms are added up apart, which keeps a long sum accurate.
template <class Term>
HWY_INLINE V sum_down(float* x, int64_t rows, int64_t width, const Term& term) {
  V total = hn::Zero(d);
  for (int64_t top = 0; top < rows; top += 64) {
    V part = hn::Zero(d);
    for (int64_t row = top; row < std::min(top + 64, rows); ++row) {
      part = hn::Add(part, term(x + row * width));
    }
    total = hn::Add(total, part);
  }
  return total;
}

void softmax_columns(float* x, int64_t rows, int64_t width, bool is_log) {
  const V one = hn::Set(d, 1.0F);
  for (const float* end = x + width; x != end; x += lanes) {
    V peak = hn::LoadU(d, x);
    for (int64_t row = 1; row < rows; ++row) peak = hn::Max(peak, hn::LoadU(d, x + row * width));
    V ties = hn::Neg(one);
    const V total = sum_down(x, rows, width, [&](float* at) HWY_ATTR {
      const V drop = hn::Sub(hn::LoadU(d, at), peak);
      const V power = exp_of_negative(d, drop);
      hn::StoreU(is_log ? drop : power, d, at);
      if (!is_log) return power;
      const auto is_peak = hn::Eq(drop, hn::Zero(d));
      ties = hn::Add(ties, hn::IfThenElseZero(is_peak, one));
      return hn::IfThenZeroElse(is_peak, power);
    });
    const V last = normaliser(is_log ? hn::Add(total, ties) : total, is_log);
    for (int64_t row = 0; row < rows; ++row) {
      const V held = hn::LoadU(d, x + row * width);
      hn::StoreU(is_log ? hn::Sub(held, last) : hn::Mul(held, last), d, x + row * width);
    }
  }
}

float peak_of(const float* x, int64_t length) { return fold<Peak>(x, length); }

float exponentiate(float* x, int64_t length, float peak) {
  return fold<Sum<float>>(x, length, StoredExponential<Subnormals::flushed>{peak, x});
}

void layer_norm(const float* x, int64_t rows, int64_t length, const Normalisation& how,
                float* out) {
  const auto elements = static_cast<float>(length);
  const float* scale = how.scale;
  const float* bias = how.bias;
  for (; rows > 0; --rows, x += length, out += length) {
    const float mean = how.centre ? fold<Sum<float>>(x, length) / elements : 0;
    const float variance = fold<Sum<float>>(x, length, SquaredDistance{mean}) / elements;
    const V inverse = hn::Set(d, 1 / std::sqrt(variance + how.epsilon));
    for_vectors<float>(length, [=](int64_t at, int64_t count) HWY_ATTR {
      const V normal = hn::Mul(hn::Sub(load(x + at, count), hn::Set(d, mean)), inverse);
      store(hn::MulAdd(normal, load(scale + at, count), load(bias + at, count)), out + at, count);
    });
  }
}

const ReductionRoutines* find_routines() {
  static constexpr ReductionRoutines routines{softmax, softmax_columns, layer_norm, peak_of,
                                              exponentiate};
  return &routines;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const ReductionRoutines& reduction_routines() { return *RINGLET_DISPATCH(find_routines)(); }

}  // namespace ringlet::cpu
#endif
