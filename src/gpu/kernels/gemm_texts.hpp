// The portable GEMM and GEMV kernels, which gemm.cpp plans.
#pragma once

#include <string_view>

namespace ringlet::gpu::kernels {

// How the 256 threads of a group load a tile of SIDE lines by DEPTH steps, four elements each.
constexpr std::string_view tile_loads_text = R"(
DEVICE int line_of(int along_depth, int i) {
  return along_depth ? THREAD / DEPTH + i * (THREADS / DEPTH) : THREAD % SIDE;
}

DEVICE int depth_of(int along_depth, int i) {
  return along_depth ? THREAD % DEPTH : THREAD / SIDE + i * (THREADS / SIDE);
}
)";

constexpr std::string_view epilogue_text = R"(
DEVICE Reads epilogue_reads(const Arguments p, Rows across, Index column) {
  return read_terms(p, across, locate_Columns(p, column));
}

#define epilogue_of(p, sum, reads) formula(p, as_product(sum), reads)

DEVICE void apply_epilogue(const Arguments p, Index row, Index column, Number sum) {
  if (row < 0) return;
  const Rows across = locate_Rows(p, row);
  p.y[across.y + column] = epilogue_of(p, sum, epilogue_reads(p, across, column));
}
)";

// To be formatted with a side, that capitalised, its type of line, and its tensor. Fetching is
// apart from using, so that several loads are in flight.
constexpr std::string_view factor_text = R"(
typedef struct {{ {1}Element stored; bool is_inside; }} Fetched_{0};

DEVICE Fetched_{0} fetch_{0}(const Arguments p, {2} line, Index k, bool is_wanted) {{
  const Location at = inside_if({0}_at(p, line, k), is_wanted);
  const Fetched_{0} fetched = {{{3}[offset_or_first(at)], at.is_inside}};
  return fetched;
}}

DEVICE Number value_of_{0}(Fetched_{0} fetched) {{
  const Number value = decode_{0}(fetched.stored);
  return fetched.is_inside ? value : 0;
}}
)";

constexpr std::string_view quantised_factor_text = R"(
typedef struct { Number weight; bool is_inside; } Fetched_right;

DEVICE Fetched_right fetch_right(const Arguments p, Column column, Index k, bool is_wanted) {
  const Fetched_right fetched = {weight_of(p, is_wanted ? k : 0, column), is_wanted};
  return fetched;
}

DEVICE Number value_of_right(Fetched_right fetched) { return fetched.is_inside ? fetched.weight : 0; }
)";

// A subgroup has one column and a few rows, and its lanes share out the depth in runs, with LOADS
// of them in flight. Several groups may each take a part of the depth. Where there are waves, the
// last to finish adds up the parts, and elsewhere another launch does.
constexpr std::string_view gemv_text = R"(
#define FOR_ROWS(i) UNROLL for (int i = 0; i < ROWS; ++i)
#define FOR_LOADS(i) UNROLL for (int i = 0; i < LOADS; ++i)
#define FOR_RUN(i) UNROLL for (int i = 0; i < RUN; ++i)
#define PARTIAL_SUM(part, row) \
  p.partial_sums[(((part) * p.batches + batch) * p.rows + (row)) * p.columns.value + own_column]

typedef struct { Number of[ROWS]; } Sums;

DEVICE Sums add_sums(Sums a, Sums b) {
  FOR_ROWS(i) a.of[i] = plus(a.of[i], b.of[i]);
  return a;
}

// Each of these two asks for a lane's next runs, `gap` apart, before it uses any. From `end` on
// they are zero.
DEVICE void read_rights(const Arguments p, Column column, Index first, Index gap, Index end, Number* runs) {
#if RUN == 1
  Fetched_right fetched[LOADS];
  FOR_LOADS(i) fetched[i] = fetch_right(p, column, first + i * gap, first + i * gap < end);
  FOR_LOADS(i) runs[i] = value_of_right(fetched[i]);
#else
  FOR_LOADS(i) {
    const Index k = first + i * gap;
    const u32 word = word_of(p, k < end ? k : 0, column);
    const Scaling scaling = scaling_of(p, k < end ? k : 0, column);
    FOR_RUN(j) {
      const Number weight = weight_in(p, word, j, scaling);
      runs[i * RUN + j] = k + j < end ? weight : 0;
    }
  }
#endif
}

DEVICE void read_lefts(const Arguments p, Row row, Index first, Index gap, Index end, Number* runs) {
#if defined(WAVE) && RUN > 1 && RUN <= 8
  struct alignas(RUN * sizeof(LeftElement) < 16 ? RUN * sizeof(LeftElement) : 16) Whole { LeftElement of[RUN]; };
  if (p.left_in_runs && (u64)LEFT % 16 == 0) {
    FOR_LOADS(i) {
      const Location at = inside_if(left_at(p, row, first + i * gap), first + i * gap < end);
      const Whole whole = *(const Whole*)(LEFT + offset_or_first(at));
      FOR_RUN(j) {
        const Fetched_left element = {whole.of[j], at.is_inside};
        runs[i * RUN + j] = value_of_left(element);
      }
    }
    return;
  }
#endif
  Fetched_left fetched[LOADS * RUN];
  FOR_LOADS(i) FOR_RUN(j) fetched[i * RUN + j] = fetch_left(p, row, first + i * gap + j, first + i * gap + j < end);
  LOAD_BY_HERE();
  UNROLL for (int i = 0; i < LOADS * RUN; ++i) runs[i] = value_of_left(fetched[i]);
}

KERNEL {
  SHARED Sums slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  const Lanes lanes = subgroup.lanes;
  Index batch = subgroup.row;
  const Index own_column = peel(&batch, p.columns);
  const Index top = peel(&batch, p.row_blocks) * ROWS;
  const Index end = lesser(subgroup.end * RUN, p.depth);
  const Column column = column_of(p, batch, own_column);
  Row rows[ROWS];
  Sums sums;
  FOR_ROWS(i) {
    rows[i] = row_of(p, batch, lesser(top + i, p.rows - 1));
    sums.of[i] = 0;
  }
  for (Index turn = subgroup.begin + lanes.own; turn < subgroup.end; turn += LOADS * lanes.count) {
    Number lefts[LOADS * RUN], rights[LOADS * RUN];
    read_rights(p, column, turn * RUN, lanes.count * RUN, end, rights);
    FOR_ROWS(i) {
      if (i > 0 && top + i >= p.rows) continue;
      read_lefts(p, rows[i], turn * RUN, lanes.count * RUN, end, lefts);
      UNROLL for (int j = 0; j < LOADS * RUN; ++j) sums.of[i] = multiply_add(lefts[j], rights[j], sums.of[i]);
    }
  }
  COMBINE_LANES(add_sums, sums, slots, lanes)
  if (p.parts.value > 1) {
    FOR_ROWS(i) {
      if (subgroup.is_leader && top + i < p.rows) PARTIAL_SUM(subgroup.part, top + i) = sums.of[i];
      sums.of[i] = 0;
    }
#ifdef WAVE
    if (!is_last_to_arrive(p.counters + quotient(GROUP, p.parts), p.parts.value)) return;
    for (Index part = lanes.own; part < p.parts.value; part += lanes.count) {
      FOR_ROWS(i) sums.of[i] = plus(sums.of[i], PARTIAL_SUM(part, lesser(top + i, p.rows - 1)));
    }
    COMBINE_LANES(add_sums, sums, slots, lanes)
#else
    return;
#endif
  }
  if (!subgroup.is_leader) return;
  // The sums move up, so that the epilogue is compiled once and they still stay in registers.
  NO_UNROLL for (Index row = top; row < lesser(top + ROWS, p.rows); ++row) {
    apply_epilogue(p, result_row(p, batch, row), result_column(p, batch, own_column), sums.of[0]);
    UNROLL for (int i = 1; i < ROWS; ++i) sums.of[i - 1] = sums.of[i];
  }
}
)";

// A group has a tile of SIDE x SIDE results, and a thread SPAN x SPAN of them in registers, in
// squares of 4 x 4 so that it reads shared memory 16 bytes at a time. While the group multiplies
// one slice of the depth, the loads of the next are in flight.
constexpr std::string_view gemm_tiles_text = R"(
#define SPAN (SIDE / 16)
#define OWN(thread, i) ((i) / 4 * 64 + (thread) * 4 + (i) % 4)
#define FETCH(start)                                                       \
  UNROLL for (int i = 0; i < 4; ++i) {                                     \
    const Index left_k = (start) + depth_of(p.left_along_depth, i);        \
    const Index right_k = (start) + depth_of(p.right_along_depth, i);      \
    next_left[i] = fetch_left(p, rows[i], left_k, left_k < end);           \
    next_right[i] = fetch_right(p, columns[i], right_k, right_k < end);    \
  }                                                                        \
  LOAD_BY_HERE();

KERNEL {
  SHARED Number lefts[DEPTH][SIDE + 4], rights[DEPTH][SIDE + 4];
  Index batch = GROUP;
  const Index first_column = peel(&batch, p.column_tiles) * SIDE;
  const Index first_row = peel(&batch, p.row_tiles) * SIDE;
  const Index split = peel(&batch, p.k_splits);
  const Index end = lesser((split + 1) * p.split_depth, p.depth);
  const int down = THREAD / 16, across = THREAD % 16;

  Row rows[4];
  Column columns[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    const Index row = first_row + line_of(p.left_along_depth, i);
    const Index column = first_column + line_of(p.right_along_depth, i);
    rows[i] = row_of(p, batch, lesser(row, p.rows - 1));
    columns[i] = column_of(p, batch, lesser(column, p.columns - 1));
  }
  Number sums[SPAN][SPAN] = {{0}};
  Fetched_left next_left[4];
  Fetched_right next_right[4];
  Index start = split * p.split_depth;
  FETCH(start)
  do {
    UNROLL for (int i = 0; i < 4; ++i) {
      lefts[depth_of(p.left_along_depth, i)][line_of(p.left_along_depth, i)] = value_of_left(next_left[i]);
      rights[depth_of(p.right_along_depth, i)][line_of(p.right_along_depth, i)] = value_of_right(next_right[i]);
    }
    sync_shared();
    start += DEPTH;
    FETCH(start)
    UNROLL_DEPTH for (int k = 0; k < DEPTH; ++k) {
      UNROLL for (int i = 0; i < SPAN; ++i) {
        UNROLL for (int j = 0; j < SPAN; ++j) {
          sums[i][j] = multiply_add(lefts[k][OWN(down, i)], rights[k][OWN(across, j)], sums[i][j]);
        }
      }
    }
    sync_shared();
  } while (start < end);

  // The sums move up, so that the epilogue is compiled for one row and they stay in registers.
  NO_UNROLL for (int i = 0; i < SPAN; ++i) {
    const Index row = first_row + OWN(down, i);
    const Index line = row < p.rows ? result_row(p, batch, row) : -1;
    if (p.k_splits.value > 1) {
      const Index start = ((split * p.batches + batch) * p.rows + lesser(row, p.rows - 1)) * p.columns;
      UNROLL for (int j = 0; j < SPAN; ++j) {
        const Index column = first_column + OWN(across, j);
        if (row < p.rows && column < p.columns) p.partial_sums[start + column] = sums[0][j];
      }
    } else if (line >= 0) {
      const Rows at = locate_Rows(p, line);
      const Index start = result_column(p, batch, 0);
      Reads reads[SPAN];
      UNROLL for (int j = 0; j < SPAN; ++j) {
        reads[j] = epilogue_reads(p, at, start + lesser(first_column + OWN(across, j), p.columns - 1));
      }
      LOAD_BY_HERE();
      UNROLL for (int j = 0; j < SPAN; ++j) {
        const Index column = first_column + OWN(across, j);
        if (column < p.columns) p.y[at.y + start + column] = epilogue_of(p, sums[0][j], reads[j]);
      }
    }
    UNROLL for (int below = 1; below < SPAN; ++below) {
      UNROLL for (int j = 0; j < SPAN; ++j) sums[below - 1][j] = sums[below][j];
    }
  }
}
)";

constexpr std::string_view split_k_sum_text = R"(
PARAMETER const Number* partial_sums;
PARAMETER Index count, k_splits;
PARAMETER Divisor rows, columns;

KERNEL {
  if (ITEM >= p.count) return;
  Number sum = 0;
  for (Index split = 0; split < p.k_splits; ++split) {
    sum = plus(sum, p.partial_sums[split * p.count + ITEM]);
  }
  Index batch = ITEM;
  const Index column = peel(&batch, p.columns);
  const Index row = peel(&batch, p.rows);
  apply_epilogue(p, result_row(p, batch, row), result_column(p, batch, column), sum);
}
)";

}  // namespace ringlet::gpu::kernels
