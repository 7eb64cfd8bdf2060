#include "cpu/products/line_kernels.hpp"

#include <algorithm>
#include <utility>

#include "cpu/products/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/line_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/products/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::products {
namespace {

// Depthwise -------------------------------------------------------------------------------------
//
// A run of results shares its pixels: with a common filter size, each is loaded once for all the
// taps that reach it, and the multiply-adds set the pace.

using RunOfSums = Sums<depthwise_run, 1>;

HWY_INLINE const float* filters_of(const Tile& tile, int64_t channel) {
  return reinterpret_cast<const float*>(tile.b) + channel / panel_width * tile.b_panel_step +
         channel % panel_width;
}

template <class Access>
HWY_NOINLINE void store_short_run(const Tile& tile, int64_t top, int64_t count, int64_t channel,
                                  const Vector* sums, Access access) {
  for (int64_t i = 0; i < count; ++i) {
    Sums<1, 1> one{{{sums[i]}}};
    one.store(tile, top + i, channel, access);
  }
}

template <class Access>
HWY_INLINE void store_run(RunOfSums& sums, const Tile& tile, int64_t top, int64_t count,
                          int64_t channel, Access access) {
  if (count == depthwise_run) return sums.store(tile, top, channel, access);
  Vector spilled[depthwise_run];
  sums.each([&](Vector& sum, int i, int64_t) HWY_ATTR { spilled[i] = sum; });
  store_short_run(tile, top, count, channel, spilled, access);
}

// Takes any filter, and up to a vector of channels.
template <class Access>
HWY_NOINLINE void sum_tap_by_tap(const ResultLine& line, const Tile& tile, int64_t top,
                                 int64_t channel, Access access) {
  const int64_t count = std::min<int64_t>(depthwise_run, line.results - top);
  const int64_t stride = line.stride;
  const int64_t step = line.pixel_step;
  const auto pixels = static_cast<uint64_t>(line.pixels);
  RunOfSums sums;
  sums.clear();
  for (const FilterLine& own : line.lines) {
    const float* image = line.image + own.pixels + channel;
    const float* filter = filters_of(tile, channel) + own.first_tap * panel_width;
    for (int64_t tap = 0; tap < line.taps; ++tap) {
      const Vector weight = hn::LoadU(floats, filter + tap * panel_width);
      int64_t x = line.first + top * stride + tap * line.dilation;
      sums.each([&](Vector& sum, int, int64_t) HWY_ATTR {
        if (static_cast<uint64_t>(x) < pixels) {
          sum = accumulate(access.load(image + x * step), weight, sum);
        }
        x += stride;
      });
    }
  }
  store_run(sums, tile, top, count, channel, access);
}

// Takes whole vectors of channels, and returns how many channels that is.
template <int Taps, int Stride>
int64_t sum_pixel_by_pixel(const ResultLine& line, const Tile& tile, int64_t top) {
  constexpr int reach = (depthwise_run - 1) * Stride + Taps;
  const int64_t count = std::min<int64_t>(depthwise_run, line.results - top);
  const int64_t first = line.first + top * Stride;
  const auto pixels_below = [&](int64_t limit) {
    return (1U << std::clamp<int64_t>(limit, 0, (count - 1) * Stride + Taps)) - 1;
  };
  const uint32_t present = pixels_below(line.pixels - first) & ~pixels_below(-first);
  const int64_t step = line.pixel_step * int64_t{sizeof(float)};
  const float* const origin = displaced(line.image, first * step);
  const std::span lines = line.lines;
  const int64_t channels = tile.columns / lanes * lanes;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const float* filters = filters_of(tile, channel);
    RunOfSums sums;
    sums.clear();
    for (const FilterLine& own : lines) {
      Vector weights[Taps];
      RINGLET_UNROLLED for (int tap = 0; tap < Taps; ++tap) {
        weights[tap] = hn::LoadU(floats, filters + (own.first_tap + tap) * panel_width);
      }
      const float* pixel = origin + own.pixels + channel;
      RINGLET_UNROLLED for (int x = 0; x < reach; ++x, pixel = displaced(pixel, step)) {
        if (HWY_UNLIKELY((present >> x & 1) == 0)) continue;
        const Vector value = hn::LoadU(floats, pixel);
        RINGLET_UNROLLED for (int tap = x % Stride; tap < Taps; tap += Stride) {
          const int result = (x - tap) / Stride;
          if (tap > x || result >= depthwise_run) continue;
          sums.at[result][0] = accumulate(value, weights[tap], sums.at[result][0]);
        }
      }
    }
    store_run(sums, tile, top, count, channel, Whole{});
  }
  return channels;
}

// With no `Taps`, it takes any filter.
template <int Taps = 0, int Stride = 0>
void convolve_line(const ResultLine& line, const Tile& tile) {
  for (int64_t top = 0; top < line.results; top += depthwise_run) {
    int64_t channel = 0;
    if constexpr (Taps > 0) channel = sum_pixel_by_pixel<Taps, Stride>(line, tile, top);
    for (; channel + lanes <= tile.columns; channel += lanes) {
      sum_tap_by_tap(line, tile, top, channel, Whole{});
    }
    if (channel < tile.columns) {
      sum_tap_by_tap(line, tile, top, channel,
                     Partial{static_cast<size_t>(tile.columns - channel)});
    }
  }
}

// Few channels ----------------------------------------------------------------------------------
//
// The image is read where it lies, whatever its strides. The fewer the filters, the more results
// are summed together.

template <int Results, int Vectors>
HWY_NOINLINE void sum_channels(const ResultLine& line, const Tile& tile, int64_t top, int64_t left,
                               Interval taps) {
  const auto [channels, channel_step] = line.channels;
  const int64_t result_step = line.stride * line.pixel_step;
  const int64_t tap_step = line.dilation * line.pixel_step;
  const int64_t origin = line.first * line.pixel_step + top * result_step + taps.begin * tap_step;
  const float* const filters = filters_of(tile, left);
  Sums<Results, Vectors> sums;
  sums.clear();
  for (const FilterLine& own : line.lines) {
    const float* filter = filters + (own.first_tap + taps.begin) * channels * panel_width;
    int64_t pixel = own.pixels + origin;
    for (int64_t tap = taps.size(); tap > 0; --tap, pixel += tap_step) {
      for (int64_t channel = 0; channel < channels; ++channel, filter += panel_width) {
        Vector weights[Vectors];
        RINGLET_UNROLLED for (int v = 0; v < Vectors; ++v) {
          weights[v] = hn::LoadU(floats, filter + v * lanes);
        }
        const float* value = line.image + pixel + channel * channel_step;
        RINGLET_UNROLLED for (int i = 0; i < Results; ++i) {
          if (i > 0) value += result_step;
          asm("" : "+r"(value));  // One pointer, or the compiler spills one for each result.
          const Vector factor = hn::Set(floats, *value);
          RINGLET_UNROLLED for (int v = 0; v < Vectors; ++v) {
            sums.at[i][v] = accumulate(factor, weights[v], sums.at[i][v]);
          }
        }
      }
    }
  }
  if (left + Vectors * lanes <= tile.columns) return sums.store(tile, top, left);
  Vector spilled[Vectors][Results];
  sums.each([&](Vector& sum, int i, int64_t column) HWY_ATTR { spilled[column / lanes][i] = sum; });
  for (const auto& column : spilled) {
    const auto count = static_cast<size_t>(std::min(lanes, tile.columns - left));
    store_short_run(tile, top, Results, std::exchange(left, left + lanes), column, Partial{count});
  }
}

template <int Vectors = panel_vectors>
void convolve_panel(const ResultLine& line, const Tile& tile, int64_t left, Interval inside) {
  if constexpr (Vectors > 1) {
    if (tile.columns - left <= (Vectors - 1) * lanes) {
      return convolve_panel<Vectors - 1>(line, tile, left, inside);
    }
  }
  constexpr int run =
      Vectors * few_channel_run <= tile_rows * panel_vectors ? few_channel_run : tile_rows;
  const auto taps_before = [&](int64_t top, int64_t pixel) {
    const int64_t distance = pixel - line.first - top * line.stride;
    return std::clamp<int64_t>(divide_up(distance, line.dilation), 0, line.taps);
  };
  for (int64_t top = 0; top < line.results;) {
    const int64_t room = top >= inside.begin ? inside.end - top : 0;
    if (room >= run) {
      sum_channels<run, Vectors>(line, tile, std::exchange(top, top + run), left, {0, line.taps});
    } else if (room >= run / 3) {
      sum_channels<run / 3, Vectors>(line, tile, std::exchange(top, top + run / 3), left,
                                     {0, line.taps});
    } else {
      sum_channels<1, Vectors>(line, tile, top, left,
                               {taps_before(top, 0), taps_before(top, line.pixels)});
      ++top;
    }
  }
}

void convolve_few_channels(const ResultLine& line, const Tile& tile) {
  const auto results_before = [&](int64_t pixel) {
    return std::clamp<int64_t>(divide_up(pixel - line.first, line.stride), 0, line.results);
  };
  const Interval inside{results_before(0),
                        results_before(line.pixels - (line.taps - 1) * line.dilation)};
  for (int64_t left = 0; left < tile.columns; left += panel_width) {
    convolve_panel(line, tile, left, inside);
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::products

namespace ringlet::cpu::HWY_NAMESPACE {

LineKernel find_few_channel_kernel() { return products::convolve_few_channels; }

LineKernel find_depthwise_kernel(int64_t taps, int64_t stride, int64_t dilation) {
  using products::convolve_line;
  if (dilation != 1 || stride > 2) return convolve_line<>;
  if (taps == 3) return stride == 1 ? convolve_line<3, 1> : convolve_line<3, 2>;
  if (taps == 5) return stride == 1 ? convolve_line<5, 1> : convolve_line<5, 2>;
  return taps == 7 && stride == 1 ? convolve_line<7, 1> : convolve_line<>;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

HWY_EXPORT(find_depthwise_kernel);
HWY_EXPORT(find_few_channel_kernel);

LineKernel few_channel_kernel() { return HWY_DYNAMIC_DISPATCH(find_few_channel_kernel)(); }

LineKernel depthwise_kernel(int64_t taps, int64_t stride, int64_t dilation) {
  return HWY_DYNAMIC_DISPATCH(find_depthwise_kernel)(taps, stride, dilation);
}

}  // namespace ringlet::cpu
#endif
