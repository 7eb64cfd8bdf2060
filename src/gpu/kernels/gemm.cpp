#include "gpu/kernels/gemm.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

// With no more rows or columns than this, a GEMM waits on memory and a tile would be mostly
// padding, so it runs as a GEMV.
constexpr int64_t max_gemv_rows = 8;
constexpr int64_t max_gemv_columns = 4;
constexpr int64_t rows_at_once = 4;

constexpr int64_t small_side = 64;
constexpr int64_t large_side = 128;  // Twice the arithmetic for each load, in 64 registers.
constexpr int64_t tile_elements = 4 * group_size;
// Split-K: when tiles are too few to fill the device, several groups share each tile's depth. A
// split must be long enough to repay writing and reading its sums.
constexpr int64_t min_split_depth = 128;
constexpr int64_t busy_tiles_per_unit = 2;

constexpr std::string_view epilogue_text = R"(
DEVICE void apply_epilogue(const Arguments p, Index row, Index column, Number sum) {
  if (row < 0) return;
  const Rows across = locate_Rows(p, row);
  const Columns along = locate_Columns(p, column);
  p.y[across.y + along.y] = formula(p, as_product(sum), across, along);
}
)";

// A subgroup has one column and a few rows, and its lanes share out the depth in runs.
constexpr std::string_view gemv_text = R"(
PARAMETER Index rows, depth;
PARAMETER Divisor columns, row_blocks;

#if RUN == 1
#define right_run(p, column, k, run) run[0] = right(p, column, k)
#endif

typedef struct { Number of[ROWS]; } Sums;

DEVICE Sums add_sums(Sums a, Sums b) {
  UNROLL for (int i = 0; i < ROWS; ++i) a.of[i] = plus(a.of[i], b.of[i]);
  return a;
}

KERNEL {
  SHARED Sums slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  Index batch = subgroup.row;
  const Index own_column = peel(&batch, p.columns);
  const Index top = peel(&batch, p.row_blocks) * ROWS;
  const Column column = column_of(p, batch, own_column);
  Row rows[ROWS];
  Sums sums;
  UNROLL for (int i = 0; i < ROWS; ++i) {
    rows[i] = row_of(p, batch, lesser(top + i, p.rows - 1));
    sums.of[i] = 0;
  }
  UNROLL_SOME FOR_OWN(turn, subgroup) {
    const Index k = turn * RUN;
    Number run[RUN];
    right_run(p, column, k, run);
    UNROLL for (int i = 0; i < ROWS; ++i) {
      if (i > 0 && top + i >= p.rows) continue;
      UNROLL for (int j = 0; j < RUN; ++j) {
        if (j > 0 && k + j >= p.depth) continue;
        sums.of[i] = multiply_add(left(p, rows[i], k + j), run[j], sums.of[i]);
      }
    }
  }
  COMBINE_LANES(add_sums, sums, slots, subgroup.lanes)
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
constexpr std::string_view tiles_text = R"(
PARAMETER Number* partial_sums;
PARAMETER Index batches, rows, columns, depth, split_depth;
PARAMETER Divisor row_tiles, column_tiles, k_splits;
PARAMETER int left_along_depth, right_along_depth;

#define SPAN (SIDE / 16)
#define OWN(thread, i) ((i) / 4 * 64 + (thread) * 4 + (i) % 4)
#define FETCH(start)                                                       \
  UNROLL for (int i = 0; i < 4; ++i) {                                     \
    const Index left_k = (start) + depth_of(p.left_along_depth, i);        \
    const Index right_k = (start) + depth_of(p.right_along_depth, i);      \
    next_left[i] = left_k < end ? left(p, rows[i], left_k) : 0;            \
    next_right[i] = right_k < end ? right(p, columns[i], right_k) : 0;     \
  }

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
  Number sums[SPAN][SPAN] = {{0}}, next_left[4], next_right[4];
  Index start = split * p.split_depth;
  FETCH(start)
  do {
    UNROLL for (int i = 0; i < 4; ++i) {
      lefts[depth_of(p.left_along_depth, i)][line_of(p.left_along_depth, i)] = next_left[i];
      rights[depth_of(p.right_along_depth, i)][line_of(p.right_along_depth, i)] = next_right[i];
    }
    sync_shared();
    start += DEPTH;
    FETCH(start)
    UNROLL_SOME for (int k = 0; k < DEPTH; ++k) {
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
    UNROLL for (int j = 0; j < SPAN; ++j) {
      const Index column = first_column + OWN(across, j);
      if (row < p.rows && column < p.columns) {
        if (p.k_splits.value == 1) {
          apply_epilogue(p, result_row(p, batch, row), result_column(p, batch, column), sums[0][j]);
        } else {
          p.partial_sums[((split * p.batches + batch) * p.rows + row) * p.columns + column] = sums[0][j];
        }
      }
      UNROLL for (int below = 1; below < SPAN; ++below) sums[below - 1][j] = sums[below][j];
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

bool is_gemv(const GemmSizes& sizes) {
  return sizes.rows <= max_gemv_rows || sizes.columns <= max_gemv_columns;
}

// A double, since bounds on sizes may overflow.
double tile_count(const GemmSizes& sizes, int64_t side) {
  const auto tiles = [&](int64_t extent) { return (extent - 1) / side + 1; };
  return static_cast<double>(sizes.batches) * static_cast<double>(tiles(sizes.rows)) *
         static_cast<double>(tiles(sizes.columns));
}

bool fills_large_tiles(const GemmSizes& sizes, const Hardware& hardware) {
  return !hardware.is_cpu && sizes.rows >= large_side && sizes.columns >= large_side &&
         tile_count(sizes, large_side) >= hardware.compute_units;
}

int64_t k_splits(const GemmSizes& sizes, const Hardware& hardware) {
  const double tiles = std::max(tile_count(sizes, small_side), 1.0);
  const auto wanted = static_cast<int64_t>(busy_tiles_per_unit * hardware.compute_units / tiles);
  return std::max<int64_t>(std::min(wanted, sizes.depth / min_split_depth), 1);
}

Routine print_tiles(KernelRegistry& registry, Printer printer, int64_t side) {
  printer.define("SIDE", side).define("DEPTH", tile_elements / side).add(tile_loads_text);
  // Left alone, the large tile takes just over half of a multiprocessor's registers.
  if (side == large_side) printer.define("RESIDENT_GROUPS", 2);
  return printer.print(registry, "gemm_tiles", tiles_text);
}

}  // namespace

const std::string_view tile_loads_text = R"(
DEVICE int line_of(int along_depth, int i) {
  return along_depth ? THREAD / DEPTH + i * (THREADS / DEPTH) : THREAD % SIDE;
}

DEVICE int depth_of(int along_depth, int i) {
  return along_depth ? THREAD % DEPTH : THREAD / SIDE + i * (THREADS / SIDE);
}
)";

Epilogue::Epilogue(const ir::Node& node, const ir::Formula& formula)
    : product_(formula.empty() ? node.result()->dtype() : ir::sum_dtype(node.operand(0)->dtype())),
      terms_(formula, node, product_, 1) {
  const ir::Shape& shape = node.result()->shape();
  rank_ = terms_.has_tensors() ? max_axes(std::span(shape).first(shape.size() - 1)) : 1;
}

DType Epilogue::number() const { return value_type(product_); }

Printer Epilogue::printer() const {
  Printer printer;
  printer.define("Number", number()).define("as_product(sum)", encoded(product_, "sum"));
  printer.define("plus(a, b)", applied(ir::ScalarOp::add, number(), "(a)", "(b)"));
  printer.define("multiply_add(a, b, c)",
                 is_float(number()) ? "fma(a, b, c)"
                                    : fmt::format("plus({}, c)", applied(ir::ScalarOp::mul,
                                                                         number(), "(a)", "(b)")));
  printer.output("y", terms_.dtype()).walk("Rows", rank_, terms_.tensors({"y"}));
  printer.walk("Columns", 1, terms_.tensors({"y"}));
  terms_.print(printer, {"Rows", "Columns"});
  return printer.add(epilogue_text);
}

void Epilogue::bind(Launch& launch, const Call& call) const {
  const View& y = call.results[0];
  const Space space = terms_.space(call, y.shape, {dense_strides(y.shape)});
  const Dims last{y.rank() - 1};
  launch.point("y", Place::result()).walk("Rows", space.without(last));
  terms_.bind(launch.walk("Columns", space.only(last)));
}

Gemm::Gemm(KernelRegistry& registry, const Epilogue& epilogue, const Printer& printer, int64_t run,
           const GemmSizes& min_sizes, const GemmSizes& max_sizes)
    : epilogue_(epilogue),
      hardware_(registry.hardware()),
      run_(run),
      gemv_rows_(max_sizes.rows <= 1 ? 1 : rows_at_once) {
  if (is_gemv(min_sizes)) {
    Printer gemv = printer;
    gemv.define("ROWS", gemv_rows_).define("RUN", run).add(lanes_text).add(subgroups_text);
    gemv_ = gemv.print(registry, "gemv", gemv_text);
  }
  if (is_gemv(max_sizes)) return;
  if (size_of(epilogue.number()) == 4 && fills_large_tiles(max_sizes, hardware_)) {
    large_tiles_ = print_tiles(registry, printer, large_side);
    if (fills_large_tiles(min_sizes, hardware_)) return;
  }
  small_tiles_ = print_tiles(registry, printer, small_side);
  if (k_splits({min_sizes.batches, min_sizes.rows, min_sizes.columns, max_sizes.depth}, hardware_) >
      1) {
    split_k_sum_ = printer.print(registry, "split_k_sum", split_k_sum_text);
  }
}

void Gemm::plan(LaunchPlan& plan, const Call& call, const GemmSizes& sizes, Orientation orientation,
                const std::function<void(Launch&)>& bind_factors) const {
  const Binder bind = [&](Launch& launch) -> Launch& {
    epilogue_.bind(launch, call);
    bind_factors(launch);
    return launch.set("rows", sizes.rows).set("columns", sizes.columns);
  };
  if (is_gemv(sizes)) return plan_gemv(plan, sizes, orientation, bind);
  plan_tiles(plan, sizes, orientation, bind);
}

void Gemm::plan_gemv(LaunchPlan& plan, const GemmSizes& sizes, Orientation orientation,
                     const Binder& bind) const {
  const int64_t row_blocks = divide_up(sizes.rows, gemv_rows_);
  // Reads of the larger factor should coalesce.
  const bool is_contiguous = sizes.columns > max_gemv_columns ? orientation.right_along_depth
                                                              : orientation.left_along_depth;
  const Subgroups subgroups = Subgroups::of(hardware_, sizes.batches * row_blocks * sizes.columns,
                                            divide_up(sizes.depth, run_), is_contiguous);
  bind(subgroups.add(plan, gemv_)).set("depth", sizes.depth).set("row_blocks", row_blocks);
}

void Gemm::plan_tiles(LaunchPlan& plan, const GemmSizes& sizes, Orientation orientation,
                      const Binder& bind) const {
  const bool is_large = large_tiles_ && fills_large_tiles(sizes, hardware_);
  const int64_t side = is_large ? large_side : small_side;
  const int64_t splits = is_large ? 1 : k_splits(sizes, hardware_);
  const int64_t slice = tile_elements / side;
  const int64_t row_tiles = divide_up(sizes.rows, side);
  const int64_t column_tiles = divide_up(sizes.columns, side);
  const int64_t count = sizes.batches * sizes.rows * sizes.columns;
  const Place sums =
      splits > 1 ? plan.scratch(splits * count, size_of(epilogue_.number())) : Place{};
  bind(plan.add(is_large ? large_tiles_ : small_tiles_,
                sizes.batches * splits * row_tiles * column_tiles))
      .point("partial_sums", sums)
      .set("batches", sizes.batches)
      .set("depth", sizes.depth)
      .set("split_depth", divide_up(sizes.depth, splits * slice) * slice)
      .set("k_splits", splits)
      .set("row_tiles", row_tiles)
      .set("column_tiles", column_tiles)
      .set("left_along_depth", orientation.left_along_depth)
      .set("right_along_depth", orientation.right_along_depth);
  if (splits == 1) return;
  bind(plan.add(split_k_sum_, groups_for(count)))
      .point("partial_sums", sums)
      .set("count", count)
      .set("k_splits", splits);
}

}  // namespace ringlet::gpu::kernels
