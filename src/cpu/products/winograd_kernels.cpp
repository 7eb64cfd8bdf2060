// Filters and patches are evaluated as polynomials at 0, ±2/3, ±3/2 and infinity. Those lose
// several times less precision than the customary ±1 and ±2, and with fused multiply-adds cost no
// more.
#include "cpu/products/winograd_kernels.hpp"

#include <algorithm>

#include "cpu/products/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/products/panels-inl.hpp"
#include "cpu/products/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::products {
namespace {

// A narrow strip keeps the transformed filters and the sums small.
constexpr int strip_vectors = 2;
constexpr int64_t strip_width = strip_vectors * lanes;
constexpr int group_patches = tile_rows * panel_vectors / strip_vectors;

constexpr double near = 2.0 / 3;
constexpr double far = 1 / near;

// a * factor + b
HWY_INLINE Vector scaled_plus(Vector a, double factor, Vector b) {
  return hn::MulAdd(a, hn::Set(floats, static_cast<float>(factor)), b);
}
HWY_INLINE Vector scaled_from(Vector a, double factor, Vector b) {
  return hn::NegMulAdd(a, hn::Set(floats, static_cast<float>(factor)), b);
}

// The transforms along one axis. Each reads `in(i)` and calls `out(i, value)`.

template <class In, class Out>
HWY_INLINE void patch_to_points(const In& in, const Out& out) {
  const Vector d[patch_side] = {in(0), in(1), in(2), in(3), in(4), in(5)};
  out(0, scaled_from(d[2], near * near + far * far, hn::Add(d[0], d[4])));
  const Vector near_even = scaled_from(d[2], far * far, d[4]);
  const Vector near_odd = scaled_from(d[1], far * far, d[3]);
  out(1, scaled_plus(near_odd, near, near_even));
  out(2, scaled_from(near_odd, near, near_even));
  const Vector far_even = scaled_from(d[2], near * near, d[4]);
  const Vector far_odd = scaled_from(d[1], near * near, d[3]);
  out(3, scaled_plus(far_odd, far, far_even));
  out(4, scaled_from(far_odd, far, far_even));
  out(5, scaled_from(d[3], near * near + far * far, hn::Add(d[1], d[5])));
}

// Lagrange's denominators are applied here, where they cost least.
template <class In, class Out>
HWY_INLINE void points_to_results(const In& in, const Out& out) {
  constexpr double near_scale = 1 / (2 * near * near * (near * near - far * far));
  constexpr double far_scale = 1 / (2 * far * far * (far * far - near * near));
  const Vector near_even = hn::Add(in(1), in(2));
  const Vector near_odd = hn::Sub(in(1), in(2));
  const Vector far_even = hn::Add(in(3), in(4));
  const Vector far_odd = hn::Sub(in(3), in(4));
  const auto mix = [](Vector inner, Vector outer, int power, Vector rest) HWY_ATTR {
    double near_factor = near_scale;
    double far_factor = far_scale;
    RINGLET_UNROLLED for (int i = 0; i < power; ++i) near_factor *= near, far_factor *= far;
    return scaled_plus(inner, near_factor, scaled_plus(outer, far_factor, rest));
  };
  out(0, mix(near_even, far_even, 0, in(0)));
  out(1, mix(near_odd, far_odd, 1, hn::Zero(floats)));
  out(2, mix(near_even, far_even, 2, hn::Zero(floats)));
  out(3, mix(near_odd, far_odd, 3, in(5)));
}

template <class Access>
HWY_INLINE void transform_patch_vector(const float* const* pixels, int64_t channel, Access access,
                                       float* to, int64_t point_step) {
  Vector half[patch_side][patch_side];
  RINGLET_UNROLLED for (int x = 0; x < patch_side; ++x) {
    patch_to_points([&](int y)
                        HWY_ATTR { return access.load(pixels[y * patch_side + x] + channel); },
                    [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
  }
  for (const auto& line : half) {
    patch_to_points([&](int x) HWY_ATTR { return line[x]; },
                    [&](int, Vector value) HWY_ATTR {
                      hn::Store(value, floats, to);
                      to += point_step;
                    });
  }
}

void transform_patch(const float* const* pixels, int64_t first, int64_t channels, PointMatrices to,
                     int64_t block_step) {
  for (int64_t channel = 0; channel < channels || channel % block_channels != 0; channel += lanes) {
    float* target = to.data + channel / block_channels * block_step + channel % block_channels;
    if (channel + lanes <= channels) {
      transform_patch_vector(pixels, first + channel, Whole{}, target, to.point_step);
    } else {
      const int64_t start = std::min(channel, channels);
      transform_patch_vector(pixels, first + start, Partial{static_cast<size_t>(channels - start)},
                             target, to.point_step);
    }
  }
}

// Evaluates a column of three taps at the line's point.
template <class Stored>
void transform_filters_down(const FilterBlock& filters, int column, int line, float* to) {
  const Stored* from = reinterpret_cast<const Stored*>(filters.data) + column * filters.tap_step;
  const int64_t step = filters.tap_step * filter_side;
  const int64_t channels = filters.channels;
  const auto each = [&](const auto& evaluate) HWY_ATTR {
    for (int64_t row = 0; row < channels; ++row, from += panel_width, to += strip_width) {
      RINGLET_UNROLLED for (int64_t i = 0; i < strip_width; i += lanes) {
        hn::Store(evaluate(from + i), floats, to + i);
      }
    }
  };
  if (line == 0 || line == patch_side - 1) {
    if (line != 0) from += 2 * step;
    each([](const Stored* taps) HWY_ATTR { return load_widened(taps); });
  } else {
    const double point = (line <= 2 ? near : far) * (line % 2 == 1 ? 1 : -1);
    each([&](const Stored* taps) HWY_ATTR {
      const Vector inner =
          scaled_plus(load_widened(taps + 2 * step), point, load_widened(taps + step));
      return scaled_plus(inner, point, load_widened(taps));
    });
  }
  std::fill_n(to, (round_up(channels, block_channels) - channels) * strip_width, 0.0F);
}

// Takes the columns one by one: taps are often a power of two apart, and nine streams at that
// distance evict one another from L1.
void transform_filters(const FilterBlock& filters, int line, PointMatrices to) {
  const int64_t step = to.point_step;
  const auto down = filters.storage == DType::f32   ? transform_filters_down<float>
                    : filters.storage == DType::f16 ? transform_filters_down<hwy::float16_t>
                                                    : transform_filters_down<hwy::bfloat16_t>;
  down(filters, 0, line, to.data);
  down(filters, 1, line, to.data + step);
  down(filters, 2, line, to.data + 5 * step);
  // The outer columns are the points at zero and infinity as they stand.
  const float* const end = to.data + round_up(filters.channels, block_channels) * strip_width;
  for (float* at = to.data; at != end; at += lanes) {
    const Vector first = hn::Load(floats, at);
    const Vector middle = hn::Load(floats, at + step);
    const Vector last = hn::Load(floats, at + 5 * step);
    const Vector near_even = scaled_plus(last, near * near, first);
    const Vector far_even = scaled_plus(last, far * far, first);
    hn::Store(scaled_plus(middle, near, near_even), floats, at + step);
    hn::Store(scaled_from(middle, near, near_even), floats, at + 2 * step);
    hn::Store(scaled_plus(middle, far, far_even), floats, at + 3 * step);
    hn::Store(scaled_from(middle, far, far_even), floats, at + 4 * step);
  }
}

template <int Patches = group_patches>
HWY_NOINLINE void multiply_group(int patches, int64_t blocks, const float* group,
                                 const float* filters, float* to, bool adds) {
  if constexpr (Patches > 1) {
    if (patches < Patches) {
      return multiply_group<Patches - 1>(patches, blocks, group, filters, to, adds);
    }
  }
  constexpr int64_t fetch_ahead = 24 * block_channels;
  constexpr int64_t patch_step = patch_points * strip_width;
  Sums<Patches, strip_vectors> sums;
  sums.each([&](Vector&, int patch, int64_t column) HWY_ATTR {
    if (column % block_channels == 0) __builtin_prefetch(to + patch * patch_step + column);
  });
  sums.clear();
  for (int64_t block = 0; block < blocks; ++block, group += Patches * block_channels) {
    RINGLET_UNROLLED for (int patch = 0; patch < Patches; ++patch) {
      __builtin_prefetch(group + fetch_ahead + patch * block_channels);
    }
    const auto* rows = reinterpret_cast<const float (*)[block_channels]>(group);
    RINGLET_UNROLLED for (int64_t k = 0; k < block_channels; ++k) {
      sums.multiply_add(rows, k, filters + k * strip_width);
    }
    filters += block_channels * strip_width;
  }
  if (adds) sums.add({to, patch_step}, 0, 0, Whole{});
  sums.each([&](Vector& sum, int patch, int64_t column)
                HWY_ATTR { hn::Store(sum, floats, to + patch * patch_step + column); });
}

void transform_sums(const float* sums, const Tile& tile, int64_t top, int64_t line_rows, int height,
                    int width) {
  for (int64_t left = 0; left < tile.columns; left += lanes) {
    Vector half[patch_side][result_side];
    const float* from = sums + left;
    for (auto& line : half) {
      points_to_results([&](int x) HWY_ATTR { return hn::Load(floats, from + x * strip_width); },
                        [&](int x, Vector value) HWY_ATTR { line[x] = value; });
      from += patch_side * strip_width;
    }
    Vector results[result_side][result_side];
    RINGLET_UNROLLED for (int x = 0; x < result_side; ++x) {
      points_to_results([&](int y) HWY_ATTR { return half[y][x]; },
                        [&](int y, Vector value) HWY_ATTR { results[y][x] = value; });
    }
    const int64_t count = std::min(lanes, tile.columns - left);
    for (int y = 0; y < height; ++y) {
      const Vector* line = results[y];
      if (width == result_side && count == lanes) {
        Sums<result_side, 1> pixels{{{line[0]}, {line[1]}, {line[2]}, {line[3]}}};
        pixels.store(tile, top + y * line_rows, left);
        continue;
      }
      for (int x = 0; x < width; ++x) {
        Sums<1, 1> pixel{{{line[x]}}};
        if (count == lanes) {
          pixel.store(tile, top + y * line_rows + x, left);
        } else {
          pixel.store(tile, top + y * line_rows + x, left, Partial{static_cast<size_t>(count)});
        }
      }
    }
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::products

namespace ringlet::cpu::HWY_NAMESPACE {

const WinogradKernels* winograd_table() {
  using namespace products;
  static constexpr WinogradKernels table{
      .strip_width = strip_width,
      .group_patches = group_patches,
      .transform_patch = transform_patch,
      .transform_filters = transform_filters,
      .multiply = multiply_group<>,
      .transform_sums = transform_sums,
  };
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

HWY_EXPORT(winograd_table);

const WinogradKernels& winograd_kernels() { return *HWY_DYNAMIC_DISPATCH(winograd_table)(); }

}  // namespace ringlet::cpu
#endif
