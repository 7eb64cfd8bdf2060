#include "cpu/sampling/blends.hpp"

#include <algorithm>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sampling/blends.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToSigned<decltype(d)> di;
using V = hn::Vec<decltype(d)>;
using Positions = hn::Vec<decltype(di)>;
constexpr int64_t lanes = hn::MaxLanes(d);

HWY_INLINE V all(float x) { return hn::Set(d, x); }

HWY_INLINE V load(const float* from, int64_t count) {
  return count >= lanes ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

HWY_INLINE void store(V value, float* to, int64_t count) {
  count >= lanes ? hn::StoreU(value, d, to) : hn::StoreN(value, d, to, count);
}

template <bool SkipsZeros>
HWY_INLINE V add_weighted(V x, V weight, V total) {
  if (SkipsZeros) x = hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), x);
  return hn::MulAdd(x, weight, total);
}

struct Tap {
  const float* pixel;
  float weight;
};

// Sums the taps for `Vectors` vectors of channels from `at` on, of which each holds `count`.
template <bool SkipsZeros, int Vectors, class TapAt>
HWY_INLINE void blend_channels(int64_t taps, const TapAt& tap_at, int64_t at, int64_t count,
                               float* out) {
  std::array<V, Vectors> totals;
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) totals[v] = hn::Zero(d);
  for (int64_t i = 0; i < taps; ++i) {
    const Tap tap = tap_at(i);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const V x = load(tap.pixel + at + v * lanes, count);
      totals[v] = add_weighted<SkipsZeros>(x, all(tap.weight), totals[v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) store(totals[v], out + at + v * lanes, count);
}

template <bool SkipsZeros, class TapAt>
HWY_INLINE void blend_pixel(int64_t taps, const TapAt& tap_at, int64_t channels, float* out) {
  int64_t at = 0;
  for (; at + 4 * lanes <= channels; at += 4 * lanes) {
    blend_channels<SkipsZeros, 4>(taps, tap_at, at, lanes, out);
  }
  if (at + 2 * lanes <= channels) {
    blend_channels<SkipsZeros, 2>(taps, tap_at, at, lanes, out);
    at += 2 * lanes;
  }
  for (; at < channels; at += lanes) {
    blend_channels<SkipsZeros, 1>(taps, tap_at, at, channels - at, out);
  }
}

// Resampling ------------------------------------------------------------------------------------

template <int Count>
void blend_some_rows(const RowGroup group, int64_t width, float* out) {
  const auto blend = [&](int64_t at, int64_t count) HWY_ATTR {
    V total = hn::Zero(d);
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) {
      total = hn::MulAdd(load(group.rows[i] + at, count), all(group.weights[i]), total);
    }
    store(total, out + at, count);
  };
  int64_t at = 0;
  for (; at + lanes <= width; at += lanes) blend(at, lanes);
  if (at < width) blend(at, width - at);
}

void blend_rows(const RowGroup& group, int64_t width, float* out) {
  static constexpr std::array by_count{blend_some_rows<0>, blend_some_rows<1>, blend_some_rows<2>,
                                       blend_some_rows<3>, blend_some_rows<4>};
  by_count[group.count](group, width, out);
}

void blend_pixels(const float* line, const AxisTaps& shared, int64_t channels, float* out) {
  AxisTaps taps = shared;
  const auto tap = [&](int64_t i) {
    return Tap{line + taps.positions[i] * channels, taps.weights[i]};
  };
  for (int64_t pixel = 0; pixel < taps.to; ++pixel, out += channels) {
    blend_pixel<false>(taps.count, tap, channels, out);
    taps.positions += taps.count;
    taps.weights += taps.count;
  }
}

void blend_lanes(const float* line, const LaneTaps& shared, int64_t width, float* out) {
  const LaneTaps taps = shared;
  for (int64_t at = 0, entry = 0; at < width; at += lanes) {
    V total = hn::Zero(d);
    for (const int64_t end = entry + taps.count; entry < end; ++entry) {
      const float* from = line + taps.starts[entry];
      const Positions offsets = hn::LoadU(di, taps.offsets + entry * lanes);
      const V picked = taps.is_local ? hn::TwoTablesLookupLanes(d, hn::LoadU(d, from),
                                                                hn::LoadU(d, from + lanes),
                                                                hn::IndicesFromVec(d, offsets))
                                     : hn::GatherIndex(d, from, offsets);
      total = hn::MulAdd(picked, hn::LoadU(d, taps.weights + entry * lanes), total);
    }
    store(total, out + at, width - at);
  }
}

// Interpolating. The arithmetic is that of the composite's expansion, step for step. --------------

HWY_INLINE V in_pixels(V coordinate, int32_t extent, ir::Ruler ruler) {
  if (ruler == ir::Ruler::pixels) return coordinate;
  const V doubled = hn::Add(coordinate, all(1));
  if (ruler == ir::Ruler::centres) {
    return hn::Mul(hn::Mul(doubled, all(0.5F)), all(static_cast<float>(extent - 1)));
  }
  return hn::Mul(hn::Sub(hn::Mul(doubled, all(static_cast<float>(extent))), all(1)), all(0.5F));
}

// NaN stays.
HWY_INLINE V limited(V x, float reach) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), all(reach)), hn::CopySign(all(reach), x), x);
}

HWY_INLINE V cubic_weight(V x) {
  constexpr float coefficient = -0.75F;
  const V near = hn::Sub(hn::Mul(hn::Sub(hn::Mul(x, all(coefficient + 2)), all(1)), x), all(1));
  const V far = hn::Mul(hn::Mul(hn::Sub(x, all(2)), hn::Sub(x, all(2))), all(coefficient));
  return hn::Mul(hn::Sub(x, all(1)), hn::IfThenElse(hn::Lt(x, all(1)), near, far));
}

// The position is `whole` plus `offset`, unless that was too large for it.
HWY_INLINE Positions reflected(Positions position, V whole, int offset, int32_t extent,
                               bool repeats_edge) {
  const int32_t period = repeats_edge ? 2 * extent : 2 * extent - 2;
  if (period == 0) return position;
  Positions phase = hn::Add(position, hn::And(hn::BroadcastSignBit(position), hn::Set(di, period)));
  if (!hn::AllFalse(di, hn::Or(hn::IsNegative(phase), hn::Ge(phase, hn::Set(di, period))))) {
    std::array<float, lanes> wholes;
    std::array<int32_t, lanes> phases;
    hn::StoreU(whole, d, wholes.data());
    for (int64_t i = 0; i < lanes; ++i) {
      const auto rest = static_cast<int32_t>((static_cast<int64_t>(wholes[i]) + offset) % period);
      phases[i] = rest < 0 ? rest + period : rest;
    }
    phase = hn::LoadU(di, phases.data());
  }
  return hn::Min(phase, hn::Sub(hn::Set(di, period - (repeats_edge ? 1 : 0)), phase));
}

// There are 1, 2 or 4 neighbours.
template <int Neighbours>
void add_neighbours(const Sampler how, const float* coordinates, int32_t extent, int32_t pitch,
                    Corners& corners) {
  const int64_t points = corners.points;
  const int64_t old_count = corners.count;
  for (int64_t at = 0; at < points; at += lanes) {
    const V x = limited(in_pixels(hn::LoadU(d, coordinates + at), extent, how.ruler), 0x1p32F);
    const V below = Neighbours == 1 ? hn::Round(x) : hn::Floor(x);
    const V fraction = hn::Sub(x, below);
    const V whole = hn::IfThenZeroElse(hn::IsNaN(below), below);
    const Positions base = hn::ConvertInRangeTo(di, limited(whole, 0x1p30F));
    // From the last, so that the old corners are read before they are replaced.
    for (int i = Neighbours - 1; i >= 0; --i) {
      const int offset = Neighbours == 4 ? i - 1 : i;
      Positions position = hn::Add(base, hn::Set(di, offset));
      V weight = all(1);
      if (Neighbours == 2) weight = i == 0 ? hn::Sub(all(1), fraction) : fraction;
      if (Neighbours == 4) {
        weight = cubic_weight(hn::Abs(hn::Sub(fraction, all(static_cast<float>(offset)))));
      }
      if (how.surround == ir::Surround::reflection) {
        position = reflected(position, whole, offset, extent, how.ruler != ir::Ruler::centres);
      }
      const Positions inside = hn::Clamp(position, hn::Zero(di), hn::Set(di, extent - 1));
      if (how.surround == ir::Surround::zeros) {
        weight = hn::IfThenElseZero(hn::RebindMask(d, hn::Eq(inside, position)), weight);
      }
      const Positions pixel = hn::Mul(inside, hn::Set(di, pitch));
      if (old_count == 0) {
        hn::Store(pixel, di, &corners.pixels[i][at]);
        hn::Store(weight, d, &corners.weights[i][at]);
      }
      for (int64_t old = 0, to = i * old_count; old < old_count; ++old, ++to) {
        hn::Store(hn::Add(hn::Load(di, &corners.pixels[old][at]), pixel), di,
                  &corners.pixels[to][at]);
        hn::Store(hn::Mul(hn::Load(d, &corners.weights[old][at]), weight), d,
                  &corners.weights[to][at]);
      }
    }
  }
  corners.count = std::max<int64_t>(old_count, 1) * Neighbours;
}

void add_axis(const Sampler& how, const float* coordinates, int32_t extent, int32_t pitch,
              Corners& corners) {
  // In the order of the filters.
  static constexpr std::array by_filter{add_neighbours<2>, add_neighbours<1>, add_neighbours<4>};
  by_filter[static_cast<size_t>(how.filter)](how, coordinates, extent, pitch, corners);
}

void sample_plane(const float* plane, const Corners& corners, float* out) {
  const int64_t points = corners.points;
  const int64_t count = corners.count;
  for (int64_t at = 0; at < points; at += lanes) {
    V total = hn::Zero(d);
    for (int64_t i = 0; i < count; ++i) {
      const V picked = hn::GatherIndex(d, plane, hn::Load(di, &corners.pixels[i][at]));
      total = add_weighted<true>(picked, hn::Load(d, &corners.weights[i][at]), total);
    }
    store(total, out + at, points - at);
  }
}

void sample_pixels(const float* image, int64_t pitch, int64_t channels, const Corners& corners,
                   float* out) {
  const int64_t points = corners.points;
  const int64_t count = corners.count;
  for (int64_t point = 0; point < points; ++point, out += channels) {
    const auto tap = [&](int64_t i) {
      return Tap{image + corners.pixels[i][point] * pitch, corners.weights[i][point]};
    };
    blend_pixel<true>(count, tap, channels, out);
  }
}

const BlendRoutines* find_routines() {
  static constexpr BlendRoutines routines{lanes,    blend_rows,   blend_pixels, blend_lanes,
                                          add_axis, sample_plane, sample_pixels};
  return &routines;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const BlendRoutines& blend_routines() { return *RINGLET_DISPATCH(find_routines)(); }

}  // namespace ringlet::cpu
#endif
