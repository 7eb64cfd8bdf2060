// Both loops cut the keys into `memory_streams` runs, which they read side by side.
#include "cpu/attention/decode_kernels.hpp"

#include <algorithm>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/decode_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/gemm/sums-inl.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): registers.
HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::gemm {
namespace {

static_assert(memory_streams == 4, "a row's scores are totalled four at a time");

// A row has four sums in either loop, and the operands need some registers too.
constexpr int max_pass_rows = HWY_REGISTERS >= 32 ? 4 : 3;
// So many keys of each run stay in L1 while every pass reads them.
constexpr int64_t keys_at_once = 8;

// Keys `first` to `end` of each run, for the rows from `top` on.
struct Pass {
  int top;
  int64_t first, end;
  int64_t run;  // The keys from one run to the next.
};

// A width that is no multiple of the lanes ends in a vector that overlaps the one before it.
template <class Stored>
HWY_INLINE Vector load_after(const Stored* from, int64_t skipped) {
  return hn::IfThenZeroElse(hn::FirstN(floats, skipped), load_widened(from));
}

template <class D>
HWY_INLINE auto add_blocks(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return add_blocks(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

// The total of each vector's lanes.
HWY_INLINE void store_totals(const Vector (&sums)[4], float* totals) {
  const hn::Repartition<double, Floats> pairs;
  const auto add_neighbours = [](Vector a, Vector b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(floats, a, b), hn::InterleaveUpper(floats, a, b));
  };
  const auto low = hn::BitCast(pairs, add_neighbours(sums[0], sums[1]));
  const auto high = hn::BitCast(pairs, add_neighbours(sums[2], sums[3]));
  const Vector blocks = hn::Add(hn::BitCast(floats, hn::InterleaveLower(pairs, low, high)),
                                hn::BitCast(floats, hn::InterleaveUpper(pairs, low, high)));
  hn::StoreU(add_blocks(floats, blocks), hn::Full128<float>(), totals);
}

template <class Stored, int Rows>
struct Score {
  // Where the last runs are short, it scores the last key again.
  static HWY_NOINLINE void run(const Tile& tile, const Pass& pass) {
    const int64_t depth = tile.depth;
    const float* queries[Rows];
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      queries[row] = displaced(tile.a, tile.a_offsets[pass.top + row]);
    }
    for (int64_t first = pass.first; first < pass.end; ++first) {
      int64_t columns[memory_streams];
      const Stored* keys[memory_streams];
      RINGLET_UNROLLED for (int i = 0; i < memory_streams; ++i) {
        columns[i] = std::min(first + i * pass.run, tile.columns - 1);
        keys[i] = reinterpret_cast<const Stored*>(tile.b) + columns[i] * tile.b_panel_step;
      }
      Sums<Rows, memory_streams> sums;
      sums.clear();
      const auto step = [&](const auto& load) HWY_ATTR {
        RINGLET_UNROLLED for (int i = 0; i < memory_streams; ++i) {
          const Vector key = load(keys[i]);
          RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
            sums.at[row][i] = hn::MulAdd(load(queries[row]), key, sums.at[row][i]);
          }
        }
      };
      int64_t k = 0;
      for (; k + lanes <= depth; k += lanes) {
        step([&](const auto* x) HWY_ATTR { return load_widened(x + k); });
      }
      if (k < depth) {
        step([&](const auto* x)
                 HWY_ATTR { return load_after(x + depth - lanes, k + lanes - depth); });
      }
      RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
        float totals[memory_streams];
        store_totals(sums.at[row], totals);
        float* scores = tile.c + (pass.top + row) * tile.c_row_step;
        RINGLET_UNROLLED for (int i = 0; i < memory_streams; ++i) scores[columns[i]] = totals[i];
      }
    }
  }
};

template <class Stored, int Rows>
struct Mix {
  template <int Vectors, class Load>
  static HWY_INLINE void strip(const Tile& tile, const Pass& pass, int64_t left, const Load& load) {
    const int64_t step = tile.b_row_step;
    const Stored* values = reinterpret_cast<const Stored*>(tile.b) + left;
    float* const c = tile.c + pass.top * tile.c_row_step + left;
    const float* weights[Rows];
    RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
      weights[row] = displaced(tile.a, tile.a_offsets[pass.top + row]);
    }
    Sums<Rows, Vectors> sums;
    sums.clear();
    for (int64_t first = pass.first; first < pass.end; ++first) {
      for (int64_t key = first; key < tile.depth; key += pass.run) {
        RINGLET_UNROLLED for (int vector = 0; vector < Vectors; ++vector) {
          const Vector value = load(values + key * step + vector * lanes);
          RINGLET_UNROLLED for (int row = 0; row < Rows; ++row) {
            Vector& sum = sums.at[row][vector];
            sum = hn::MulAdd(hn::Set(floats, weights[row][key]), value, sum);
          }
        }
      }
    }
    sums.each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      float* to = c + row * tile.c_row_step + column;
      hn::StoreU(hn::Add(sum, hn::LoadU(floats, to)), floats, to);
    });
  }

  static HWY_NOINLINE void run(const Tile& tile, const Pass& pass) {
    int64_t left = 0;
    for (; left + panel_width <= tile.columns; left += panel_width) {
      strip<panel_vectors>(tile, pass, left,
                           [](const Stored* x) HWY_ATTR { return load_widened(x); });
    }
    for (; left < tile.columns; left += lanes) {
      const int64_t from = std::min(left, tile.columns - lanes);
      strip<1>(tile, pass, from,
               [&](const Stored* x) HWY_ATTR { return load_after(x, left - from); });
    }
  }
};

using PassRoutine = void (*)(const Tile&, const Pass&);

template <template <class, int> class Kernel, int Rows = max_pass_rows>
PassRoutine routine_for(int rows, DType dtype) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return routine_for<Kernel, Rows - 1>(rows, dtype);
  }
  return dtype == DType::f16 ? Kernel<hwy::float16_t, Rows>::run : Kernel<float, Rows>::run;
}

// A tile has at most two passes' worth of rows.
template <template <class, int> class Kernel>
void run_passes(const Tile& tile, int64_t keys) {
  const int upper_rows = tile.rows <= max_pass_rows ? tile.rows : tile.rows / 2;
  const PassRoutine upper = routine_for<Kernel>(upper_rows, tile.b_dtype);
  const PassRoutine lower = routine_for<Kernel>(tile.rows - upper_rows, tile.b_dtype);
  const int64_t run = divide_up(keys, memory_streams);
  for (int64_t first = 0; first < run; first += keys_at_once) {
    const int64_t end = std::min(first + keys_at_once, run);
    upper(tile, {0, first, end, run});
    if (upper_rows < tile.rows) lower(tile, {upper_rows, first, end, run});
  }
}

void score(const Tile& tile) {
  run_passes<Score>(tile, tile.columns);
  for (int row = 0; row < tile.rows; ++row) {
    const float* scores = tile.c + row * tile.c_row_step;
    const auto finish = [&](int64_t left, auto access) HWY_ATTR {
      Sums<1, 1>{{{access.load(scores + left)}}}.store(tile, row, left, access);
    };
    int64_t left = 0;
    for (; left + lanes <= tile.columns; left += lanes) finish(left, Whole{});
    if (left < tile.columns) finish(left, Partial{static_cast<size_t>(tile.columns - left)});
  }
}

void mix(const Tile& tile) {
  for (int row = 0; row < tile.rows && !tile.accumulate; ++row) {
    std::fill_n(tile.c + row * tile.c_row_step, tile.columns, 0.0F);
  }
  run_passes<Mix>(tile, tile.depth);
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::gemm

namespace ringlet::cpu::HWY_NAMESPACE {

const DecodeKernels* decode_table() {
  static constexpr DecodeKernels table{gemm::score, gemm::mix};
  return &table;
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace ringlet::cpu {

const DecodeKernels& decode_kernels() { return *RINGLET_DISPATCH(decode_table)(); }

}  // namespace ringlet::cpu
#endif
