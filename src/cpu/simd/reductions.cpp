#include "cpu/simd/reductions.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t lanes = hn::MaxLanes(d);
constexpr float infinity = std::numeric_limits<float>::infinity();

// Each way to combine has an identity, a step on vectors, and a finish across the lanes.

struct Sum {
  static constexpr float identity = 0;
  static HWY_INLINE V step(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE float finish(V x) { return hn::ReduceSum(d, x); }
};

template <bool IsMax>
struct Extreme {
  static constexpr float identity = IsMax ? -infinity : infinity;
  static HWY_INLINE V step(V a, V b) { return IsMax ? maximum(d, a, b) : minimum(d, a, b); }
  static HWY_INLINE float finish(V x) {
    if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return IsMax ? hn::ReduceMax(d, x) : hn::ReduceMin(d, x);
  }
};

// A maximum that may overlook a NaN.
struct Peak {
  static constexpr float identity = -infinity;
  static HWY_INLINE V step(V a, V b) { return hn::Max(a, b); }
  static HWY_INLINE float finish(V x) { return hn::ReduceMax(d, x); }
};

// What is made of each element before it is combined. `at` and `count` say where the elements are.

struct Itself {
  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const { return x; }
};

struct SquaredDistance {
  float centre;

  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const {
    const V distance = hn::Sub(x, hn::Set(d, centre));
    return hn::Mul(distance, distance);
  }
};

HWY_INLINE V load(const float* from, int64_t count) {
  return count == lanes ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

HWY_INLINE void store(V value, float* to, int64_t count) {
  count == lanes ? hn::StoreU(value, d, to) : hn::StoreN(value, d, to, count);
}

struct StoredExponential {
  float peak;
  float* out;

  HWY_INLINE V operator()(V x, int64_t at, int64_t count) const {
    const V power = exp_of_negative(d, hn::Sub(x, hn::Set(d, peak)));
    store(power, out + at, count);
    return power;
  }
};

struct ExponentialBelowPeak {
  float peak;

  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const {
    const V drop = hn::Sub(x, hn::Set(d, peak));
    return hn::IfThenZeroElse(hn::Eq(drop, hn::Zero(d)), exp_of_negative(d, drop));
  }
};

struct OneAtPeak {
  float peak;

  HWY_INLINE V operator()(V x, int64_t /*at*/, int64_t /*count*/) const {
    return hn::IfThenElseZero(hn::Eq(x, hn::Set(d, peak)), hn::Set(d, 1.0F));
  }
};

template <class How, class Term>
HWY_INLINE V fold_short(const float* x, int64_t at, int64_t end, Term term) {
  const V identity = hn::Set(d, How::identity);
  V total = identity;
  if (at + 4 * lanes <= end) {
    std::array<V, 4> totals{identity, identity, identity, identity};
    for (; at + 4 * lanes <= end;) {
#pragma GCC unroll 4
      for (V& part : totals) {
        part = How::step(part, term(hn::LoadU(d, x + at), at, lanes));
        at += lanes;
      }
    }
    total = How::step(How::step(totals[0], totals[1]), How::step(totals[2], totals[3]));
  }
  for (; at + lanes <= end; at += lanes) {
    total = How::step(total, term(hn::LoadU(d, x + at), at, lanes));
  }
  if (at == end) return total;
  const V rest = term(hn::LoadN(d, x + at, end - at), at, end - at);
  return How::step(total, hn::IfThenElse(hn::FirstN(d, end - at), rest, identity));
}

// No lane adds up more than 64 numbers in a row. Beyond that, the sum is pairwise.
constexpr int64_t longest_run = lanes * 4 * 64;

template <class How, class Term>
HWY_NOINLINE V fold_long(const float* x, int64_t at, int64_t end, Term term) {
  if (end - at <= longest_run) return fold_short<How>(x, at, end, term);
  const int64_t middle = at + (end - at) / (8 * lanes) * (4 * lanes);
  const V first = fold_long<How>(x, at, middle, term);
  return How::step(first, fold_long<How>(x, middle, end, term));
}

template <class How, class Term = Itself>
HWY_INLINE float fold(const float* x, int64_t length, Term term = {}) {
  return How::finish(length < 4 * lanes ? fold_short<How>(x, 0, length, term)
                                        : fold_long<How>(x, 0, length, term));
}

// The totals of as many short rows as there are lanes. Finishing them together takes one step for
// each row, rather than one for each halving of its vector.
template <class How>
HWY_INLINE V along_short_rows(const float* x, int64_t length) {
  std::array<V, lanes> parts;
  for (int64_t row = 0; row < lanes; ++row) {
    parts[row] = fold_short<How>(x + row * length, 0, length, Itself{});
  }
#pragma GCC unroll 4
  for (int64_t count = lanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) {
      const V low = parts[2 * i];
      const V high = parts[2 * i + 1];
      parts[i] = How::step(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }
  return parts[0];
}

template <class How>
void along_rows(const float* x, int64_t rows, int64_t length, float* out) {
  int64_t row = 0;
  for (; length < 4 * lanes && row + lanes <= rows; row += lanes) {
    hn::StoreU(along_short_rows<How>(x + row * length, length), d, out + row);
  }
  for (; row < rows; ++row) out[row] = fold<How>(x + row * length, length);
}

// Combines the taps for `Vectors` vectors side by side, of which each holds `count` elements.
// Runs of taps are totalled apart, which keeps a long sum accurate.
template <class How, int Vectors>
HWY_INLINE void across_strip(const float* x, const Taps& taps, int64_t run, int64_t count,
                             float* out) {
  std::array<V, Vectors> totals;
  std::array<V, Vectors> parts;
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) totals[v] = hn::Set(d, How::identity);
  for (const int64_t start : taps.starts) {
    const float* tap = x + start;
    for (int64_t left = taps.count; left > 0; left -= run) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) parts[v] = load(tap + v * lanes, count);
      tap += taps.stride;
      for (int64_t more = std::min(left, run) - 1; more > 0; --more, tap += taps.stride) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          parts[v] = How::step(parts[v], load(tap + v * lanes, count));
      }
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) totals[v] = How::step(totals[v], parts[v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) store(totals[v], out + v * lanes, count);
}

template <class How>
void across_rows(const float* x, const Taps& shared_taps, int64_t width, int64_t repeats,
                 int64_t x_step, float* out, int64_t out_step) {
  const Taps taps = shared_taps;
  int64_t run = 64;
  while (run * run < taps.count) run *= 2;
  for (; repeats > 0; --repeats, x += x_step, out += out_step) {
    if (width < lanes) {
      across_strip<How, 1>(x, taps, run, width, out);
      continue;
    }
    int64_t at = 0;
    for (; at + 4 * lanes <= width; at += 4 * lanes) {
      across_strip<How, 4>(x + at, taps, run, lanes, out + at);
    }
    for (; at < width; at += lanes) {
      const int64_t overlapping = std::min(at, width - lanes);
      across_strip<How, 1>(x + overlapping, taps, run, lanes, out + overlapping);
    }
  }
}

// Calls `visit(at, count)` for each vector of a row.
template <class Visit>
HWY_INLINE void for_vectors(int64_t length, const Visit& visit) {
  int64_t at = 0;
  for (; at + lanes <= length; at += lanes) visit(at, lanes);
  if (at < length) visit(at, length - at);
}

// A NaN spoils the whole row through the sum, so the peak need not see it.
void softmax(const float* x, int64_t rows, int64_t length, bool is_log, float* out) {
  for (; rows > 0; --rows, x += length, out += length) {
    const float peak = fold<Peak>(x, length);
    if (is_log) {
      // The peak's own 1 stays out of the sum, where it would swamp tiny probabilities.
      const float ties = fold<Sum>(x, length, OneAtPeak{peak}) - 1;
      const float rest = fold<Sum>(x, length, ExponentialBelowPeak{peak});
      const V shift = hn::Set(d, std::log1p(ties + rest));
      for_vectors(length, [=](int64_t at, int64_t count) HWY_ATTR {
        store(hn::Sub(hn::Sub(load(x + at, count), hn::Set(d, peak)), shift), out + at, count);
      });
    } else {
      const V scale = hn::Set(d, 1 / fold<Sum>(x, length, StoredExponential{peak, out}));
      for_vectors(length, [=](int64_t at, int64_t count) HWY_ATTR {
        store(hn::Mul(load(out + at, count), scale), out + at, count);
      });
    }
  }
}

float peak_of(const float* x, int64_t length) { return fold<Peak>(x, length); }

float exponentiate(float* x, int64_t length, float peak) {
  return fold<Sum>(x, length, StoredExponential{peak, x});
}

void layer_norm(const float* x, int64_t rows, int64_t length, const Normalisation& how,
                float* out) {
  const auto elements = static_cast<float>(length);
  const float* scale = how.scale;
  const float* bias = how.bias;
  for (; rows > 0; --rows, x += length, out += length) {
    const float mean = how.centre ? fold<Sum>(x, length) / elements : 0;
    const float variance = fold<Sum>(x, length, SquaredDistance{mean}) / elements;
    const V inverse = hn::Set(d, 1 / std::sqrt(variance + how.epsilon));
    for_vectors(length, [=](int64_t at, int64_t count) HWY_ATTR {
      const V normal = hn::Mul(hn::Sub(load(x + at, count), hn::Set(d, mean)), inverse);
      store(hn::MulAdd(normal, load(scale + at, count), load(bias + at, count)), out + at, count);
    });
  }
}

void blend_rows(const float* x, DimsView positions, const float* weights, int64_t width,
                float* out) {
  for_vectors(width, [=](int64_t at, int64_t count) HWY_ATTR {
    V total = hn::Zero(d);
    for (size_t tap = 0; tap < positions.size(); ++tap) {
      const V row = load(x + positions[tap] * width + at, count);
      total = hn::MulAdd(row, hn::Set(d, weights[tap]), total);
    }
    store(total, out + at, count);
  });
}

template <class How>
constexpr Reducer reducer{along_rows<How>, across_rows<How>};

const ReductionRoutines* find_routines() {
  static constexpr ReductionRoutines routines{reducer<Sum>,
                                              reducer<Extreme<false>>,
                                              reducer<Extreme<true>>,
                                              softmax,
                                              layer_norm,
                                              blend_rows,
                                              peak_of,
                                              exponentiate};
  return &routines;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

HWY_EXPORT(find_routines);

const ReductionRoutines& reduction_routines() { return *HWY_DYNAMIC_DISPATCH(find_routines)(); }

}  // namespace ringlet::cpu
#endif
