// Filters and patches are evaluated as polynomials at 0, at infinity, and at pairs of opposite
// points. A square's are ±2/3 and ±3/2, which lose several times less precision than the customary
// ±1 and ±2, and with fused multiply-adds cost no more. A line's are ±1, ±1/2 and ±2.
#include "cpu/conv/winograd_kernels.hpp"

#include <algorithm>
#include <utility>

#include "cpu/gemm/arithmetic.hpp"

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/screen-inl.hpp"
#include "cpu/gemm/panels-inl.hpp"
#include "cpu/gemm/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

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

// Keeps the compiler from working out every address beforehand, and spilling them.
template <class T>
HWY_INLINE void step_on(T*& pointer, int64_t step) {
  pointer += step;
  asm("" : "+r"(pointer));
}

template <class Stored>
HWY_INLINE Vector load_tap(const Stored* from) {
  __builtin_prefetch(from + filter_lead * panel_width, 0, 2);
  return load_widened(from);
}

HWY_NOINLINE void store_one(Vector sum, const Tile& tile, int64_t row, int64_t left) {
  Sums<1, 1> pixel{{{sum}}};
  if (tile.columns - left >= lanes) return pixel.store(tile, row, left);
  pixel.store(tile, row, left, Partial{static_cast<size_t>(tile.columns - left)});
}

void store_row(const float* sums, const Tile& tile, int64_t row) {
  for (int64_t left = 0; left < tile.columns; left += lanes) {
    store_one(hn::LoadU(floats, sums + left), tile, row, left);
  }
}

// Each scheme has the three transforms for one vector of channels.

// Its transforms along one axis read `in(i)` and call `out(i, value)`. Where there are only one or
// two results, they leave out the far points.
struct Square {
  static constexpr double near = 2.0 / 3;
  static constexpr double far = 1 / near;
  // Each pixel that can reach a result that does not see it counts in one of these points.
  static constexpr int gauged_points[] = {patch_side + 1, 1, patch_side, 2 * patch_side - 1,
                                          square_points - patch_side + 1};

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
    Vector taps[filter_side * filter_side];
    RINGLET_UNROLLED for (Vector& tap : taps) {
      tap = load_tap(from);
      step_on(from, tap_step);
    }
    RINGLET_UNROLLED for (int x = 0; x < filter_side; ++x) {
      taps_to_points(taps[x], taps[filter_side + x], taps[2 * filter_side + x],
                     [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    }
    RINGLET_UNROLLED for (const auto& line : half) {
      taps_to_points(line[0], line[1], line[2], [&](int, Vector value) HWY_ATTR {
        hn::Store(value, floats, to);
        step_on(to, step);
      });
    }
  }

  // The gauged points and their opposites, as far as they were computed.
  static HWY_INLINE void note_points(const float* sums, int height, int width, Screen& screen) {
    const auto at = [&](int y, int x) HWY_ATTR {
      return hn::Load(floats, sums + (y * patch_side + x) * strip_width);
    };
    constexpr int last = patch_side - 1;
    RINGLET_UNROLLED for (int y = 0; y <= 2; ++y) screen.note_points(at(y, 1), at(y, 2));
    screen.note_points(at(1, 0), at(2, 0));
    if (points_for(height) >> last != 0) screen.note_points(at(last, 1), at(last, 2));
    if (points_for(width) >> last != 0) screen.note_points(at(1, last), at(2, last));
  }

  static uint32_t sums(const float* sums, int /*side*/, const Tile& tile, const Footprint& place,
                       Gauge& gauge) {
    const auto [top, gap, height, width] = place;
    HWY_ALIGN float magnitudes[result_side * result_side * lanes];
    uint32_t faint = 0;
    for (int64_t left = 0; left < tile.columns; left += lanes) {
      Vector half[result_side][patch_side];
      RINGLET_UNROLLED for (int x = 0; x < patch_side; ++x) {
        const float* from = sums + left + x * strip_width;
        points_to_results(
            place.height,
            [&](int y) HWY_ATTR { return hn::Load(floats, from + y * strip_width * patch_side); },
            [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
      }
      Screen screen(gauge, left, magnitudes);
      note_points(sums + left, height, width, screen);
      const int64_t count = std::min(lanes, tile.columns - left);
      for (int y = 0; y < height; ++y) {
        Sums<result_side, 1> pixels;
        points_to_results(
            width, [&](int x) HWY_ATTR { return half[y][x]; },
            [&](int x, Vector value) HWY_ATTR { pixels.at[x][0] = value; });
        if (width == result_side && count == lanes) {
          pixels.each([&](Vector& sum, int x, int64_t)
                          HWY_ATTR { screen.note_result(y * result_side + x, sum); });
          pixels.store(tile, top + y * gap, left);
          continue;
        }
        const Vector line[] = {pixels.at[0][0], pixels.at[1][0], pixels.at[2][0], pixels.at[3][0]};
        for (int x = 0; x < width; ++x) screen.note_result(y * width + x, line[x]);
        for (int x = 0; x < width; ++x) store_one(line[x], tile, top + y * gap + x, left);
      }
      faint |= screen.faint_results(height * width);
    }
    return faint;
  }
};

struct Line {
  static constexpr int pairs = 3;
  static constexpr double roots[pairs] = {1, 0.5, 2};
  static constexpr int gauged_points[] = {3};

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
    Vector g[max_line_taps];
    RINGLET_UNROLLED for (int tap = 0; tap < max_line_taps; ++tap) {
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

  template <int Results>
  static HWY_INLINE Sums<Results, 1> points_to_results(const float* sums, Screen& screen) {
    const auto point = [&](int i) HWY_ATTR { return hn::Load(floats, sums + i * strip_width); };
    Sums<Results, 1> results;
    results.clear();
    results.at[0][0] = point(0);
    results.at[Results - 1][0] = point(line_points - 1);
    RINGLET_UNROLLED for (int pair = 0; pair < pairs; ++pair) {
      const Vector plus = point(2 * pair + 1);
      const Vector minus = point(2 * pair + 2);
      // The points at ±2 are far larger than they count for.
      if (roots[pair] <= 1) screen.note_points(plus, minus);
      const Vector parts[] = {hn::Add(plus, minus), hn::Sub(plus, minus)};
      results.each([&](Vector& sum, int index, int64_t) HWY_ATTR {
        sum = scaled_plus(parts[index % 2], factors[index][pair], sum);
      });
    }
    return results;
  }

  template <int Side>
  static uint32_t sums_for(const float* sums, const Tile& tile, const Footprint& place,
                           Gauge& gauge) {
    constexpr int count = line_points + 1 - Side;
    const auto [top, gap, height, width] = place;
    HWY_ALIGN float magnitudes[count * lanes];
    uint32_t faint = 0;
    for (int64_t left = 0; left < tile.columns; left += lanes) {
      Screen screen(gauge, left, magnitudes);
      Sums<count, 1> results = points_to_results<count>(sums + left, screen);
      if (HWY_LIKELY(height == count && left + lanes <= tile.columns)) {
        results.each([&](Vector& sum, int i, int64_t) HWY_ATTR { screen.note_result(i, sum); });
        results.store(tile, top, left, Whole{}, gap);
      } else {
        results.each([&](Vector& sum, int i, int64_t) HWY_ATTR {
          if (i >= place.height) return;
          screen.note_result(i, sum);
          store_one(sum, tile, place.row + i * place.gap, left);
        });
      }
      faint |= screen.faint_results(height);
    }
    return faint;
  }

  static uint32_t sums(const float* sums, int side, const Tile& tile, const Footprint& place,
                       Gauge& gauge) {
    switch (side) {
      case 2: return sums_for<2>(sums, tile, place, gauge);
      case 3: return sums_for<3>(sums, tile, place, gauge);
      case 4: return sums_for<4>(sums, tile, place, gauge);
      default: return sums_for<max_line_taps>(sums, tile, place, gauge);
    }
  }
};

template <class Scheme>
float transform_patch(const float* const* pixels, const Footprint& results, int64_t first,
                      int64_t channels, PointMatrices to, int64_t block_step) {
  Vector largest = hn::Zero(floats);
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
    RINGLET_UNROLLED for (const int point : Scheme::gauged_points) {
      largest = hn::Max(largest, hn::Abs(hn::Load(floats, target + point * to.point_step)));
    }
  }
  return hn::ReduceMax(floats, largest);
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

template <class Scheme>
constexpr Transforms transforms_of{transform_patch<Scheme>, transform_filters<Scheme>, Scheme::sums,
                                   Scheme::gauged_points[0]};

template <int Patches>
void multiply_group(const PointGemm& product) {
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
constexpr std::array<void (*)(const PointGemm&), group_patches> multipliers(
    std::integer_sequence<int, Index...> /*each*/) {
  return {multiply_group<Index + 1>...};
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const WinogradKernels* winograd_table() {
  using namespace gemm;
  static constexpr auto multiply = multipliers(std::make_integer_sequence<int, group_patches>());
  static constexpr WinogradKernels table{
      .strip_width = strip_width,
      .group_patches = group_patches,
      .square = transforms_of<Square>,
      .line = transforms_of<Line>,
      .multiply = multiply.data(),
      .gauge_filters = gauge_filters,
      .add_tap = add_tap,
      .store_row = store_row,
  };
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const WinogradKernels& winograd_kernels() { return *RINGLET_DISPATCH(winograd_table)(); }

}  // namespace ringlet::cpu
#endif
