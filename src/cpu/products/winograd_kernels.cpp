// Filters and patches are evaluated as polynomials at 0, at infinity, and at pairs of opposite
// points. A square's are ±2/3 and ±3/2, which lose several times less precision than the customary
// ±1 and ±2, and with fused multiply-adds cost no more. A line's are ±1, ±1/2 and ±2.
#include "cpu/products/winograd_kernels.hpp"

#include <algorithm>
#include <utility>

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
// Rows of filters are fetched this far ahead, which covers the latency of memory.
constexpr int64_t filter_lead = 6;

// a * factor + b
HWY_INLINE Vector scaled_plus(Vector a, double factor, Vector b) {
  return hn::MulAdd(a, hn::Set(floats, static_cast<float>(factor)), b);
}
HWY_INLINE Vector scaled_from(Vector a, double factor, Vector b) {
  return hn::NegMulAdd(a, hn::Set(floats, static_cast<float>(factor)), b);
}

template <class Stored>
HWY_INLINE Vector load_tap(const Stored* from) {
  __builtin_prefetch(from + filter_lead * panel_width, 0, 2);
  return load_widened(from);
}

// Each scheme has the three transforms for one vector of channels.

// Its transforms along one axis read `in(i)` and call `out(i, value)`. Where there are only one or
// two results, they leave out the far points.
struct Square {
  static constexpr double near = 2.0 / 3;
  static constexpr double far = 1 / near;

  template <class In, class Out>
  static HWY_INLINE void pixels_to_points(int results, const In& in, const Out& out) {
    if (HWY_UNLIKELY(results <= 2)) {
      const Vector d[] = {in(0), in(1), in(2), in(3)};
      out(0, scaled_from(d[2], far * far, d[0]));
      out(1, scaled_plus(d[1], near, d[2]));
      out(2, scaled_from(d[1], near, d[2]));
      out(3, hn::Zero(floats));
      out(4, hn::Zero(floats));
      out(5, scaled_from(d[1], near * near, d[3]));
      return;
    }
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

  template <class Out>
  static HWY_INLINE void taps_to_points(Vector first, Vector middle, Vector last, const Out& out) {
    out(0, first);
    const Vector near_even = scaled_plus(last, near * near, first);
    out(1, scaled_plus(middle, near, near_even));
    out(2, scaled_from(middle, near, near_even));
    const Vector far_even = scaled_plus(last, far * far, first);
    out(3, scaled_plus(middle, far, far_even));
    out(4, scaled_from(middle, far, far_even));
    out(5, last);
  }

  // Lagrange's denominators are applied here, where they cost least. A point that was not computed
  // reaches only results that are not stored.
  template <class In, class Out>
  static HWY_INLINE void points_to_results(int results, const In& in, const Out& out) {
    const Vector near_even = hn::Add(in(1), in(2));
    const Vector near_odd = hn::Sub(in(1), in(2));
    if (HWY_UNLIKELY(results <= 2)) {
      out(0, scaled_plus(near_even, far * far / 2, in(0)));
      out(1, scaled_plus(near_odd, far / 2, in(5)));
      out(2, hn::Zero(floats));
      out(3, hn::Zero(floats));
      return;
    }
    constexpr double near_scale = 1 / (2 * near * near * (near * near - far * far));
    constexpr double far_scale = 1 / (2 * far * far * (far * far - near * near));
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

  template <class In>
  static HWY_INLINE void patch(const In& in, const Footprint& results, float* to, int64_t step) {
    const int height = results.height;
    const int width = results.width;
    Vector half[patch_side][patch_side];
    RINGLET_UNROLLED for (int x = 0; x < patch_side; ++x) {
      pixels_to_points(
          height, [&](int y) HWY_ATTR { return in(y * patch_side + x); },
          [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    }
    for (const auto& line : half) {
      pixels_to_points(
          width, [&](int x) HWY_ATTR { return line[x]; },
          [&](int x, Vector value) HWY_ATTR { hn::Store(value, floats, to + x * step); });
      to += patch_side * step;
    }
  }

  template <class Stored>
  static HWY_INLINE void filter(const Stored* from, int64_t tap_step, int /*taps*/, int /*side*/,
                                float* to, int64_t step) {
    Vector half[patch_side][filter_side];
    RINGLET_UNROLLED for (int x = 0; x < filter_side; ++x, from += tap_step) {
      taps_to_points(load_tap(from), load_tap(from + filter_side * tap_step),
                     load_tap(from + 2 * tap_step * filter_side),
                     [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    }
    RINGLET_UNROLLED for (const auto& line : half) {
      taps_to_points(line[0], line[1], line[2], [&](int, Vector value) HWY_ATTR {
        hn::Store(value, floats, to);
        to += step;
      });
    }
  }

  static void sums(const float* sums, int /*side*/, const Tile& tile, const Footprint& place) {
    const auto [top, gap, height, width] = place;
    for (int64_t left = 0; left < tile.columns; left += lanes) {
      Vector half[result_side][patch_side];
      RINGLET_UNROLLED for (int x = 0; x < patch_side; ++x) {
        const float* from = sums + left + x * strip_width;
        points_to_results(
            place.height,
            [&](int y) HWY_ATTR { return hn::Load(floats, from + y * strip_width * patch_side); },
            [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
      }
      const int64_t count = std::min(lanes, tile.columns - left);
      for (int y = 0; y < height; ++y) {
        Sums<result_side, 1> pixels;
        points_to_results(
            width, [&](int x) HWY_ATTR { return half[y][x]; },
            [&](int x, Vector value) HWY_ATTR { pixels.at[x][0] = value; });
        if (width == result_side && count == lanes) {
          pixels.store(tile, top + y * gap, left);
          continue;
        }
        const Vector line[] = {pixels.at[0][0], pixels.at[1][0], pixels.at[2][0], pixels.at[3][0]};
        for (int x = 0; x < width; ++x) store_one(line[x], tile, top + y * gap + x, left);
      }
    }
  }

  static HWY_NOINLINE void store_one(Vector sum, const Tile& tile, int64_t row, int64_t left) {
    Sums<1, 1> pixel{{{sum}}};
    if (tile.columns - left >= lanes) return pixel.store(tile, row, left);
    pixel.store(tile, row, left, Partial{static_cast<size_t>(tile.columns - left)});
  }
};

struct Line {
  static constexpr int pairs = 3;
  static constexpr double roots[pairs] = {1, 0.5, 2};

  static constexpr double squared(int pair) { return roots[pair % pairs] * roots[pair % pairs]; }

  template <class In>
  static HWY_INLINE void patch(const In& in, const Footprint& /*results*/, float* to,
                               int64_t step) {
    constexpr double total = squared(0) + squared(1) + squared(2);
    const Vector d[line_points] = {in(0), in(1), in(2), in(3), in(4), in(5), in(6), in(7)};
    hn::Store(scaled_plus(hn::Sub(d[4], d[2]), total, hn::Sub(d[0], d[6])), floats, to);
    RINGLET_UNROLLED for (int pair = 0; pair < pairs; ++pair) {
      const double sum = squared(pair + 1) + squared(pair + 2);
      const double product = squared(pair + 1) * squared(pair + 2);
      const Vector even = scaled_plus(d[2], product, scaled_from(d[4], sum, d[6]));
      const Vector odd = scaled_plus(d[1], product, scaled_from(d[3], sum, d[5]));
      hn::Store(scaled_plus(odd, roots[pair], even), floats, to += step);
      hn::Store(scaled_from(odd, roots[pair], even), floats, to += step);
    }
    hn::Store(scaled_plus(hn::Sub(d[3], d[5]), total, hn::Sub(d[7], d[1])), floats, to + step);
  }

  template <class Stored>
  static HWY_INLINE void filter(const Stored* from, int64_t tap_step, int taps, int side, float* to,
                                int64_t step) {
    Vector g[most_line_taps];
    RINGLET_UNROLLED for (int tap = 0; tap < most_line_taps; ++tap) {
      g[tap] = tap < taps ? load_tap(from + tap * tap_step) : hn::Zero(floats);
    }
    hn::Store(g[0], floats, to);
    RINGLET_UNROLLED for (int pair = 0; pair < pairs; ++pair) {
      const Vector even = scaled_plus(scaled_plus(g[4], squared(pair), g[2]), squared(pair), g[0]);
      const Vector odd = scaled_plus(g[3], squared(pair), g[1]);
      hn::Store(scaled_plus(odd, roots[pair], even), floats, to += step);
      hn::Store(scaled_from(odd, roots[pair], even), floats, to += step);
    }
    const Vector last =
        taps == side ? load_widened(from + (side - 1) * tap_step) : hn::Zero(floats);
    hn::Store(last, floats, to + step);
  }

  // What a pair's sum or difference counts for in each result.
  static constexpr auto factors = [] {
    std::array<std::array<float, pairs>, line_points - 1> table{};
    constexpr double squares[] = {1, 0.25, 4, 1, 0.25};
    for (int pair = 0; pair < pairs; ++pair) {
      const double own = squares[pair];
      double factor = 1 / (2 * own * (own - squares[pair + 1]) * (own - squares[pair + 2]));
      for (auto& result : table) result[pair] = static_cast<float>(factor), factor *= roots[pair];
    }
    return table;
  }();

  static void sums(const float* sums, int side, const Tile& tile, const Footprint& place) {
    const auto point = [&](int index, int64_t column) HWY_ATTR {
      return hn::Load(floats, sums + index * strip_width + column);
    };
    Vector parts[2][pairs][strip_vectors];  // Even and odd.
    RINGLET_UNROLLED for (int i = 0; i < pairs * strip_vectors; ++i) {
      const int pair = i / strip_vectors;
      const int vector = i % strip_vectors;
      const Vector plus = point(2 * pair + 1, vector * lanes);
      const Vector minus = point(2 * pair + 2, vector * lanes);
      parts[0][pair][vector] = hn::Add(plus, minus);
      parts[1][pair][vector] = hn::Sub(plus, minus);
    }
    for (int index = 0; index < place.height; ++index) {
      Sums<1, strip_vectors> result;
      result.each([&](Vector& sum, int, int64_t column) HWY_ATTR {
        sum = index == 0                    ? point(0, column)
              : index == line_points - side ? point(line_points - 1, column)
                                            : hn::Zero(floats);
        RINGLET_UNROLLED for (int pair = 0; pair < pairs; ++pair) {
          sum = scaled_plus(parts[index % 2][pair][column / lanes], factors[index][pair], sum);
        }
      });
      const int64_t row = place.row + index * place.gap;
      if (tile.columns == strip_width) {
        result.store(tile, row, 0);
        continue;
      }
      result.each([&](Vector& sum, int, int64_t column) HWY_ATTR {
        if (column < tile.columns) Square::store_one(sum, tile, row, column);
      });
    }
  }
};

template <class Scheme>
void transform_patch(const float* const* pixels, const Footprint& results, int64_t first,
                     int64_t channels, PointMatrices to, int64_t block_step) {
  for (int64_t channel = 0; channel < channels || channel % block_channels != 0; channel += lanes) {
    float* target = to.data + channel / block_channels * block_step + channel % block_channels;
    const int64_t start = std::min(channel, channels);
    const auto transform = [&](auto access) HWY_ATTR {
      Scheme::patch([&](int pixel) HWY_ATTR { return access.load(pixels[pixel] + first + start); },
                    results, target, to.point_step);
    };
    if (channel + lanes <= channels) {
      transform(Whole{});
    } else {
      transform(Partial{static_cast<size_t>(channels - start)});
    }
  }
}

template <class Scheme, class Stored>
void transform_stored_filters(const FilterRows filters, int side, PointMatrices to) {
  const auto* from = reinterpret_cast<const Stored*>(filters.data);
  for (int64_t row = 0; row < filters.count; ++row, from += panel_width, to.data += strip_width) {
    RINGLET_ROLLED for (int64_t column = 0; column < strip_width; column += lanes) {
      Scheme::filter(from + column, filters.tap_step, filters.taps, side, to.data + column,
                     to.point_step);
    }
  }
}

template <class Scheme>
void transform_filters(const FilterRows& filters, int side, PointMatrices to) {
  switch (filters.storage) {
    case DType::f16: return transform_stored_filters<Scheme, hwy::float16_t>(filters, side, to);
    case DType::bf16: return transform_stored_filters<Scheme, hwy::bfloat16_t>(filters, side, to);
    default: return transform_stored_filters<Scheme, float>(filters, side, to);
  }
}

template <int Patches>
void multiply_group(const PointProduct& product) {
  constexpr int64_t fetch_ahead = 24 * block_channels;
  const auto [patches, block_step, blocks, first_filter, to, step, adds] = product;
  const float* filters = first_filter;
  Sums<Patches, strip_vectors> sums;
  sums.each([&](Vector&, int patch, int64_t column) HWY_ATTR {
    if (column % block_channels == 0)
      __builtin_prefetch(product.sums + patch * product.sums_step + column);
  });
  sums.clear();
  for (int64_t block = 0; block < blocks; ++block, filters += block_channels * strip_width) {
    const float* group = patches + block * block_step;
    const auto* rows = reinterpret_cast<const float (*)[block_channels]>(group);
    RINGLET_UNROLLED for (int k = 0; k < block_channels; ++k) {
      if (k < Patches) __builtin_prefetch(group + fetch_ahead + k * block_channels);
      sums.multiply_add(rows, k, filters + k * strip_width);
    }
  }
  if (adds) sums.add({to, step}, 0, 0, Whole{});
  sums.each([to = to, step = step](Vector& sum, int patch, int64_t column)
                HWY_ATTR { hn::Store(sum, floats, to + patch * step + column); });
}

template <int... Index>
constexpr std::array<void (*)(const PointProduct&), group_patches> multipliers(
    std::integer_sequence<int, Index...> /*each*/) {
  return {multiply_group<Index + 1>...};
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::products

namespace ringlet::cpu::HWY_NAMESPACE {

const WinogradKernels* winograd_table() {
  using namespace products;
  static constexpr auto multiply = multipliers(std::make_integer_sequence<int, group_patches>());
  static constexpr WinogradKernels table{
      .strip_width = strip_width,
      .group_patches = group_patches,
      .square = {transform_patch<Square>, transform_filters<Square>, Square::sums},
      .line = {transform_patch<Line>, transform_filters<Line>, Line::sums},
      .multiply = multiply.data(),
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
