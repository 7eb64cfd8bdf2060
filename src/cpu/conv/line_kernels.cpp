#include "cpu/conv/line_kernels.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/gemm/arithmetic.hpp"

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/line_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

// Groups within vectors -------------------------------------------------------------------------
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

// These say which of a pixel's channels each lane multiplies.

struct Depthwise {
  explicit Depthwise(const Channels& /*channels*/) {}

  static constexpr int64_t count = 1;
  static HWY_INLINE int64_t first_for(int64_t output) { return output; }
  static HWY_INLINE auto picker(int64_t /*channel*/) {
    return [](Vector values) HWY_ATTR { return values; };
  }
};

struct Grouped {
  using Integers = hn::RebindToSigned<Floats>;

  explicit Grouped(const Channels& channels)
      : count(channels.count),
        shift(std::countr_zero(static_cast<uint64_t>(channels.group_outputs))),
        firsts(hn::Mul(hn::ShiftRightSame(hn::Iota(Integers(), 0), shift),
                       hn::Set(Integers(), static_cast<int32_t>(count)))) {}

  HWY_INLINE int64_t first_for(int64_t output) const { return (output >> shift) * count; }
  HWY_INLINE auto picker(int64_t channel) const {
    const auto places = hn::IndicesFromVec(
        floats, hn::Add(firsts, hn::Set(Integers(), static_cast<int32_t>(channel))));
    return [places](Vector values) HWY_ATTR { return hn::TableLookupLanes(values, places); };
  }

  int64_t count;
  int shift;
  hn::Vec<Integers> firsts;
};

// Takes any filter, and up to a vector of outputs.
template <class Groups, class Access>
HWY_NOINLINE void sum_tap_by_tap(const ResultLine& line, const Tile& tile, int64_t top,
                                 int64_t left, Access inputs, Access outputs) {
  const Groups groups(line.channels);
  const int64_t count = std::min<int64_t>(depthwise_run, line.results - top);
  const int64_t stride = line.stride;
  const int64_t step = line.pixel_step;
  const auto pixels = static_cast<uint64_t>(line.pixels);
  RunOfSums sums;
  sums.clear();
  for (const FilterLine& own : line.lines) {
    const float* image = line.image + own.pixels + groups.first_for(left);
    const float* filter = filters_of(tile, left) + own.first_tap * groups.count * panel_width;
    for (int64_t tap = 0; tap < line.taps; ++tap) {
      for (int64_t channel = 0; channel < groups.count; ++channel, filter += panel_width) {
        const auto pick = groups.picker(channel);
        const Vector weight = hn::LoadU(floats, filter);
        int64_t x = line.first + top * stride + tap * line.dilation;
        sums.each([&](Vector& sum, int, int64_t) HWY_ATTR {
          if (static_cast<uint64_t>(x) < pixels) {
            sum = accumulate(pick(inputs.load(image + x * step)), weight, sum);
          }
          x += stride;
        });
      }
    }
  }
  store_run(sums, tile, top, count, left, outputs);
}

// Takes the first so many outputs, in whole vectors. The commonest filter has a second loop, for
// runs in which only the first pixel and the last can be padding.
template <class Groups, int Taps, int Stride, bool IsFull = false>
void sum_pixel_by_pixel(const ResultLine& line, const Tile& tile, int64_t top, int64_t outputs) {
  constexpr int reach = (depthwise_run - 1) * Stride + Taps;
  const Groups groups(line.channels);
  const int64_t count = std::min<int64_t>(depthwise_run, line.results - top);
  const int64_t first = line.first + top * Stride;
  const auto pixels_below = [&](int64_t limit) {
    return (1U << std::clamp<int64_t>(limit, 0, (count - 1) * Stride + Taps)) - 1;
  };
  const uint32_t present = pixels_below(line.pixels - first) & ~pixels_below(-first);
  constexpr uint32_t inner = (1U << (reach - 1)) - 2;
  if constexpr (Taps == 3 && !IsFull) {
    if ((present & inner) == inner) {
      return sum_pixel_by_pixel<Groups, Taps, Stride, true>(line, tile, top, outputs);
    }
  }
  const int64_t step = line.pixel_step * int64_t{sizeof(float)};
  const int64_t tap_step = groups.count * panel_width;
  const float* const origin = displaced(line.image, first * step);
  const std::span lines = line.lines;
  for (int64_t left = 0; left < outputs; left += lanes) {
    const float* filters = filters_of(tile, left);
    RunOfSums sums;
    sums.clear();
    for (const FilterLine& own : lines) {
      for (int64_t channel = 0; channel < groups.count; ++channel) {
        const auto pick = groups.picker(channel);
        Vector weights[Taps];
        RINGLET_UNROLLED for (int tap = 0; tap < Taps; ++tap) {
          weights[tap] =
              hn::LoadU(floats, filters + (own.first_tap + tap) * tap_step + channel * panel_width);
        }
        const float* pixel = origin + own.pixels + groups.first_for(left);
        RINGLET_UNROLLED for (int x = 0; x < reach; ++x, pixel = displaced(pixel, step)) {
          const bool is_certain = IsFull && (inner >> x & 1) != 0;
          if (!is_certain && HWY_UNLIKELY((present >> x & 1) == 0)) continue;
          const Vector value = pick(hn::LoadU(floats, pixel));
          RINGLET_UNROLLED for (int tap = x % Stride; tap < Taps; tap += Stride) {
            const int result = (x - tap) / Stride;
            if (tap > x || result >= depthwise_run) continue;
            sums.at[result][0] = accumulate(value, weights[tap], sums.at[result][0]);
          }
        }
      }
    }
    store_run(sums, tile, top, count, left, Whole{});
  }
}

// With no `Taps`, it takes any filter.
template <class Groups, int Taps = 0, int Stride = 0>
void convolve_line(const ResultLine& line, const Tile& tile) {
  const Groups groups(line.channels);
  const int64_t inputs = groups.first_for(tile.columns);
  int64_t whole = tile.columns / lanes * lanes;  // The outputs that can load whole vectors.
  while (whole > 0 && groups.first_for(whole - lanes) + lanes > inputs) whole -= lanes;
  const auto up_to = [](int64_t count) {
    return Partial{static_cast<size_t>(std::min(count, lanes))};
  };
  for (int64_t top = 0; top < line.results; top += depthwise_run) {
    if constexpr (Taps > 0) {
      sum_pixel_by_pixel<Groups, Taps, Stride>(line, tile, top, whole);
    } else {
      for (int64_t left = 0; left < whole; left += lanes) {
        sum_tap_by_tap<Groups>(line, tile, top, left, Whole{}, Whole{});
      }
    }
    for (int64_t left = whole; left < tile.columns; left += lanes) {
      sum_tap_by_tap<Groups>(line, tile, top, left, up_to(inputs - groups.first_for(left)),
                             up_to(tile.columns - left));
    }
  }
}

template <class Groups>
LineKernel common_line_kernel(const ResultLine& line) {
  if (line.taps != 3 || line.dilation != 1 || line.stride > 2) return convolve_line<Groups>;
  return line.stride == 1 ? convolve_line<Groups, 3, 1> : convolve_line<Groups, 3, 2>;
}

// Few channels ----------------------------------------------------------------------------------
//
// The image is read where it lies, whatever its strides. The fewer the filters, the more results
// are summed together.

template <int Results, int Vectors>
HWY_NOINLINE void sum_channels(const ResultLine& line, const Tile& tile, int64_t top, int64_t left,
                               Interval taps) {
  const int64_t channels = line.channels.count;
  const int64_t channel_step = line.channels.step;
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
    // The last run computes some results again, which is quicker than taking the rest one by one.
    if (room > run / 3 && inside.size() >= run) {
      top = std::min(top + run, inside.end);
      sum_channels<run, Vectors>(line, tile, top - run, left, {0, line.taps});
    } else if (room > 0 && inside.size() >= run / 3) {
      top = std::min(top + run / 3, inside.end);
      sum_channels<run / 3, Vectors>(line, tile, top - run / 3, left, {0, line.taps});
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
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

LineKernel find_line_kernel(const ResultLine& line) {
  using namespace gemm;
  if (line.channels.group_outputs == 0) return convolve_few_channels;
  if (line.channels.group_outputs > 1) return common_line_kernel<Grouped>(line);
  if (line.dilation == 1 && line.stride == 1 && line.taps == 5)
    return convolve_line<Depthwise, 5, 1>;
  if (line.dilation == 1 && line.stride == 2 && line.taps == 5)
    return convolve_line<Depthwise, 5, 2>;
  if (line.dilation == 1 && line.stride == 1 && line.taps == 7)
    return convolve_line<Depthwise, 7, 1>;
  return common_line_kernel<Depthwise>(line);
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

LineKernel line_kernel(const ResultLine& line) { return RINGLET_DISPATCH(find_line_kernel)(line); }

}  // namespace ringlet::cpu
#endif
