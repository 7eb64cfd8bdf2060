// The multiply-add loops, written once for any number of lanes.
#include "cpu/gemm/microkernels.hpp"

#include <algorithm>
#include <utility>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/gemm/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

constexpr int64_t floats_per_line = 16;
constexpr int unrolling = 4;

// Finishes and stores one row of sums from memory: the slow way, for ragged edges.
HWY_NOINLINE void store_ragged(const Tile& tile, int64_t row, int64_t left, int64_t count,
                               const float* sums) {
  for (int64_t column = 0; column < count; column += lanes) {
    const Partial access{static_cast<size_t>(std::min(lanes, count - column))};
    Sums<1, 1> one{{{hn::LoadU(floats, sums + column)}}};
    one.store(tile, row, left + column, access);
  }
}

// Stores sums whose last vector may reach past the tile's last column.
template <int Rows, int Vectors>
HWY_INLINE void store_clipped(Sums<Rows, Vectors>& sums, const Tile& tile, int64_t left) {
  if constexpr (has_quick_masks) {
    const int64_t count = std::min(tile.columns - left - (Vectors - 1) * lanes, lanes);
    return sums.store(tile, 0, left, Partial{static_cast<size_t>(count)});
  }
  if (HWY_LIKELY(left + Vectors * lanes <= tile.columns)) return sums.store(tile, 0, left);
  HWY_ALIGN float spilled[Rows][Vectors * lanes];
  sums.each([&](Vector& sum, int row, int64_t column)
                HWY_ATTR { hn::Store(sum, floats, spilled[row] + column); });
  for (int row = 0; row < Rows; ++row) {
    store_ragged(tile, row, left, tile.columns - left, spilled[row]);
  }
}

// Calls `Kernel<rows>::run`.
template <template <int> class Kernel, int Rows = tile_rows>
void with_rows(const Tile& tile) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return with_rows<Kernel, Rows - 1>(tile);
  }
  Kernel<Rows>::run(tile);
}

// GEMM ------------------------------------------------------------------------------------------

template <int Rows, class Stored>
struct MultiplyAs {
  template <int Vectors>
  static HWY_NOINLINE void panel(const Tile& tile, int64_t left, const float* b,
                                 const std::byte* upcoming) {
    const int64_t depth = tile.depth;
    const int64_t b_step = tile.b_row_step;
    const int64_t upcoming_step = tile.upcoming_step;
    // The result is far away, and has the whole of the panel's loop in which to arrive.
    const float* c = tile.c + left;
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row, c += tile.c_row_step) {
      RINGLET_UNROLLED for (int64_t i = 0; i < Vectors * lanes; i += floats_per_line) {
        __builtin_prefetch(c + i);
      }
    }
    Sums<Rows, Vectors> sums;
    sums.clear();
    const int64_t* const end = tile.a_offsets + tile.taps * tile_rows;
    uint64_t padding = tile.padding_taps;
    for (const int64_t* offsets = tile.a_offsets; offsets != end; offsets += tile_rows) {
      if (HWY_UNLIKELY((std::exchange(padding, padding >> 1) & 1) != 0)) {
        b += depth * b_step;
        upcoming += depth * upcoming_step;
        continue;
      }
      const float* a[Rows];
      RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) a[row] =
          displaced(tile.a, offsets[row]);
      int64_t k = 0;
      for (; k < (depth & -unrolling); k += unrolling) {
        RINGLET_UNROLLED for (int i = 0; i < unrolling; ++i, b += b_step) {
          // A low tile has instructions to spare, and is likely to be waiting for memory.
          if (i == 0 || Rows < tile_rows) __builtin_prefetch(upcoming + i * upcoming_step, 0, 2);
          sums.template multiply_add<Stored>(a, k + i, b);
        }
        upcoming += unrolling * upcoming_step;
      }
      RINGLET_ROLLED for (; k < depth; ++k, b += b_step)
          sums.template multiply_add<Stored>(a, k, b);
    }
    store_clipped(sums, tile, left);
  }

  template <int Vectors = panel_vectors>
  static HWY_INLINE void narrowest_panel(const Tile& tile, int64_t left, const float* b,
                                         const std::byte* upcoming) {
    if constexpr (Vectors > 1) {
      if (tile.columns - left <= (Vectors - 1) * lanes) {
        return narrowest_panel<Vectors - 1>(tile, left, b, upcoming);
      }
    }
    panel<Vectors>(tile, left, b, upcoming);
  }

  static void run(const Tile& tile) {
    const auto* b = reinterpret_cast<const float*>(tile.b);
    const std::byte* upcoming = tile.upcoming;
    for (int64_t left = 0; left < tile.columns; left += panel_width) {
      narrowest_panel(tile, left, b, upcoming);
      b += tile.b_panel_step;
      upcoming += tile.upcoming_panel_step;
    }
  }
};

template <int Rows>
using Multiply = MultiplyAs<Rows, float>;
template <int Rows>
using MultiplyPairs = MultiplyAs<Rows, Pair>;

// GEMV ------------------------------------------------------------------------------------------

// Eight sums hide the latency of two multiply-add units.
constexpr int row_vectors = 8;

// Cuts packed panels into runs that are read side by side. Returns the columns that those cover.
template <class Stored>
int64_t multiply_row_by_runs(const Tile& tile) {
  const float* a = displaced(tile.a, tile.a_offsets[0]);
  const int64_t run = tile.columns / panel_width / memory_streams;
  const int64_t run_step = run * tile.b_panel_step;
  for (int64_t panel = 0; panel < run; ++panel) {
    const Stored* b = reinterpret_cast<const Stored*>(tile.b) + panel * tile.b_panel_step;
    Sums<1, panel_vectors> sums[memory_streams];
    RINGLET_UNROLLED for (auto& own : sums) own.clear();
    for (int64_t k = 0; k < tile.depth; ++k, b += panel_width) {
      const Vector factor = hn::Set(floats, a[k]);
      RINGLET_UNROLLED for (int stream = 0; stream < memory_streams; ++stream) {
        sums[stream].each([&](Vector& sum, int, int64_t column) HWY_ATTR {
          sum = accumulate_as<Stored>(factor, load_widened(b + stream * run_step + column), sum);
        });
      }
    }
    RINGLET_UNROLLED for (int stream = 0; stream < memory_streams; ++stream) {
      sums[stream].store(tile, 0, (panel + stream * run) * panel_width);
    }
  }
  return run * memory_streams * panel_width;
}

// Takes as many strips of `Vectors` as fit, from column `left` on, and leaves the rest to narrower.
// The rows are cut into `Streams` runs that take turns.
template <class Stored, int Streams, int Vectors = row_vectors>
void multiply_row_by(const Tile& tile, int64_t left) {
  const float* a = displaced(tile.a, tile.a_offsets[0]);
  const int64_t run = tile.depth / Streams;
  for (; tile.columns - left > (Vectors - 1) * lanes; left += Vectors * lanes) {
    const Stored* b = reinterpret_cast<const Stored*>(tile.b) +
                      left / panel_width * tile.b_panel_step + left % panel_width;
    Sums<1, Vectors> sums;
    sums.clear();
    const auto add_row = [&](int64_t k) HWY_ATTR {
      const Vector factor = hn::Set(floats, a[k]);
      const Stored* row = b + k * tile.b_row_step;
      sums.each([&](Vector& sum, int, int64_t column) HWY_ATTR {
        const Stored* from = row + column / panel_width * tile.b_panel_step + column % panel_width;
        sum = accumulate_as<Stored>(factor, load_widened(from), sum);
      });
    };
    for (int64_t k = 0; k < run; ++k) {
      RINGLET_UNROLLED for (int stream = 0; stream < Streams; ++stream) add_row(k + stream * run);
    }
    for (int64_t k = run * Streams; k < tile.depth; ++k) add_row(k);
    store_clipped(sums, tile, left);
  }
  if constexpr (Vectors > 1) multiply_row_by<Stored, Streams, Vectors / 2>(tile, left);
}

template <class Stored>
void multiply_row_by_panels(const Tile& tile) {
  multiply_row_by<Stored, 1>(tile, multiply_row_by_runs<Stored>(tile));
}

void multiply_row(const Tile& tile) {
  if (tile.b_dtype == DType::f16) return multiply_row_by_panels<hwy::float16_t>(tile);
  if (tile.b_dtype == DType::bf16) return multiply_row_by_panels<hwy::bfloat16_t>(tile);
  if (tile.b_row_step == panel_width) return multiply_row_by_panels<float>(tile);
  multiply_row_by<float, memory_streams>(tile, 0);
}

// Dot products ----------------------------------------------------------------------------------

// Takes columns that are `spacing` apart. Writes to out[row * out_step + column], counting from
// `top` and `left`.
template <int Rows, int Columns>
void dot_block(const Tile& tile, int64_t top, int64_t left, int64_t spacing, float* out,
               int64_t out_step) {
  const float* b = reinterpret_cast<const float*>(tile.b) + left * tile.b_panel_step;
  Sums<Rows, Columns> sums;
  sums.clear();
  for (int64_t tap = 0; tap < tile.taps; ++tap, b += tile.depth) {
    const int64_t* offsets = tile.a_offsets + tap * tile_rows + top;
    const auto step = [&](int64_t k, auto access) HWY_ATTR {
      sums.each([&](Vector& sum, int row, int64_t lane) HWY_ATTR {
        const float* column = b + lane / lanes * spacing * tile.b_panel_step;
        sum = hn::MulAdd(access.load(displaced(tile.a, offsets[row]) + k), access.load(column + k),
                         sum);
      });
    };
    int64_t k = 0;
    for (; k + lanes <= tile.depth; k += lanes) step(k, Whole{});
    if (k < tile.depth) step(k, Partial{static_cast<size_t>(tile.depth - k)});
  }
  sums.each([&](Vector& sum, int row, int64_t lane) HWY_ATTR {
    out[row * out_step + lane / lanes * spacing] = hn::ReduceSum(floats, sum);
  });
}

void dot(const Tile& tile) {
  constexpr int64_t strip = 512;
  for (int64_t left = 0; left < tile.columns; left += strip) {
    const int64_t count = std::min(strip, tile.columns - left);
    float sums[tile_rows][strip];
    const int64_t run = count / memory_streams;
    for (int64_t column = 0; column < run; ++column) {
      int row = 0;
      for (; row + 2 <= tile.rows; row += 2) {
        dot_block<2, memory_streams>(tile, row, left + column, run, &sums[row][column], strip);
      }
      if (row < tile.rows) {
        dot_block<1, memory_streams>(tile, row, left + column, run, &sums[row][column], strip);
      }
    }
    for (int64_t column = run * memory_streams; column < count; ++column) {
      if (tile.rows == tile_rows) {
        dot_block<tile_rows, 1>(tile, 0, left + column, 1, &sums[0][column], strip);
        continue;
      }
      int row = 0;
      for (; row + 3 <= tile.rows; row += 3) {
        dot_block<3, 1>(tile, row, left + column, 1, &sums[row][column], strip);
      }
      for (; row < tile.rows; ++row) {
        dot_block<1, 1>(tile, row, left + column, 1, &sums[row][column], strip);
      }
    }
    for (int row = 0; row < tile.rows; ++row) store_ragged(tile, row, left, count, sums[row]);
  }
}

// Small matrices --------------------------------------------------------------------------------

template <int Rows, bool IsDot>
HWY_INLINE void multiply_own(const Tile& tile, int64_t top) {
  const int64_t a_step = tile.a_offsets[1] / float_bytes;
  const int64_t b_step = tile.b_matrix_step;
  const float* a = tile.a + top * a_step;
  const float* b = reinterpret_cast<const float*>(tile.b) + top * b_step;
  for (int64_t left = 0; left < tile.columns; left += lanes) {
    const Partial columns{static_cast<size_t>(std::min(lanes, tile.columns - left))};
    Sums<Rows, 1> sums;
    sums.clear();
    for (int64_t k = 0; !IsDot && k < tile.depth; ++k) {
      sums.each([&](Vector& sum, int row, int64_t) HWY_ATTR {
        sum = hn::MulAdd(hn::Set(floats, a[row * a_step + k]),
                         columns.load(b + row * b_step + k * tile.b_row_step + left), sum);
      });
    }
    for (size_t lane = 0; IsDot && lane < columns.count; ++lane) {
      const float* column = b + (left + static_cast<int64_t>(lane)) * tile.b_panel_step;
      Sums<Rows, 1> dots;
      dots.clear();
      for (int64_t k = 0; k < tile.depth; k += lanes) {
        const Partial terms{static_cast<size_t>(std::min(lanes, tile.depth - k))};
        dots.each([&](Vector& dot, int row, int64_t) HWY_ATTR {
          dot = hn::MulAdd(terms.load(a + row * a_step + k), terms.load(column + row * b_step + k),
                           dot);
        });
      }
      sums.each([&](Vector& sum, int row, int64_t) HWY_ATTR {
        sum =
            hn::IfThenElse(hn::FirstN(floats, lane), sum, hn::SumOfLanes(floats, dots.at[row][0]));
      });
    }
    sums.store(tile, top, left, columns);
  }
}

// Dense rows that share a `b`, and are so short that a vector holds several, are taken for one
// longer row. Returns how many it has done.
int64_t multiply_joined_rows(const Tile& tile) {
  const int64_t depth = tile.depth;
  const int64_t columns = tile.columns;
  const int64_t joined = lanes / std::max(depth, columns);
  if (joined < 2 || tile.b_matrix_step != 0 || tile.a_offsets[1] != depth * float_bytes ||
      tile.c_row_step != columns) {
    return 0;
  }
  int32_t firsts[lanes] = {};
  int32_t own_columns[lanes] = {};
  for (int64_t row = 0, lane = 0; row < joined; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++lane) {
      firsts[lane] = static_cast<int32_t>(row * depth);
      own_columns[lane] = static_cast<int32_t>(column);
    }
  }
  const auto repeat = [&](const float* row) HWY_ATTR {
    return hn::TableLookupLanes(hn::LoadN(floats, row, columns),
                                hn::SetTableIndices(floats, own_columns));
  };
  TileEpilogue epilogue = tile.epilogue != nullptr ? *tile.epilogue : TileEpilogue{};
  float biases[TileEpilogue::addend_count][lanes];
  for (int i = 0; i < TileEpilogue::addend_count; ++i) {
    Addend& addend = epilogue.addends[i];
    if (addend.data == nullptr) continue;
    if (addend.row_step == 0) {
      hn::StoreU(repeat(addend.data), floats, biases[i]);
      addend.data = biases[i];
    } else if (addend.row_step != columns) {
      return 0;
    }
    addend.row_step *= joined;
  }
  Vector weights[lanes / 2];
  for (int64_t k = 0; k < depth; ++k) {
    weights[k] = repeat(reinterpret_cast<const float*>(tile.b) + k * tile.b_row_step);
  }
  const Tile wide{.c = tile.c,
                  .c_row_step = joined * columns,
                  .accumulate = tile.accumulate,
                  .epilogue = &epilogue};
  const hn::RebindToSigned<Floats> integers;
  constexpr int rows = 3;
  const Partial inputs{static_cast<size_t>(joined * depth)};
  int64_t top = 0;
  for (; (top + rows) * joined <= tile.rows; top += rows) {
    Sums<rows, 1> values;
    values.each([&](Vector& value, int row, int64_t)
                    HWY_ATTR { value = inputs.load(tile.a + (top + row) * joined * depth); });
    Sums<rows, 1> sums;
    sums.clear();
    auto places = hn::LoadU(integers, firsts);
    for (int64_t k = 0; k < depth; ++k, places = hn::Add(places, hn::Set(integers, 1))) {
      const auto picks = hn::IndicesFromVec(floats, places);
      sums.each([&](Vector& sum, int row, int64_t) HWY_ATTR {
        sum = hn::MulAdd(hn::TableLookupLanes(values.at[row][0], picks), weights[k], sum);
      });
    }
    sums.store(wide, top, 0, Partial{static_cast<size_t>(joined * columns)});
  }
  return top * joined;
}

template <bool IsDot>
void multiply_each(const Tile& given) {
  constexpr int rows = 4;
  const Tile tile = given;  // A copy, which the stores cannot alias.
  int64_t top = IsDot ? 0 : multiply_joined_rows(tile);
  for (; top + rows <= tile.rows; top += rows) multiply_own<rows, IsDot>(tile, top);
  for (; top < tile.rows; ++top) multiply_own<1, IsDot>(tile, top);
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const Microkernels* microkernel_table() {
  using namespace gemm;
  static constexpr Microkernels table{
      .lanes = lanes,
      .panel_width = panel_width,
      .multiply = with_rows<Multiply>,
      .multiply_row = multiply_row,
      .dot = dot,
      .multiply_each = multiply_each<false>,
      .dot_each = multiply_each<true>,
      .pack_panel = pack_panel,
      .narrow = narrow,
      .widen = widen,
  };
  return &table;
}

const Microkernels* paired_table() {
#if RINGLET_HAS_PAIRS
  using namespace gemm;
  static constexpr Microkernels table{
      .lanes = lanes,
      .panel_width = panel_width,
      .multiply = with_rows<MultiplyPairs>,
      .multiply_row = multiply_row_by_panels<Pair>,
  };
  return &table;
#else
  return nullptr;
#endif
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const Microkernels& microkernels() { return *RINGLET_DISPATCH(microkernel_table)(); }
const Microkernels& paired_microkernels() { return *RINGLET_DISPATCH(paired_table)(); }

}  // namespace ringlet::cpu
#endif
