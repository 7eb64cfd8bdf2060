// Weights and activations of u8 and i8, in any mix, with exact int32 sums.
//
// The left side is read in place if its type and the weights' are those that the processor takes.
// Otherwise a task prepares a band of rows once. A few tiles of sums go through the epilogue
// together, while they are in L1.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/formats/int8_kernels.hpp"
#include "cpu/gemm/matrices.hpp"
#include "cpu/parallel.hpp"
#include "ir/builder/integer_products.hpp"

namespace ringlet::cpu {
namespace {

// A block of panels and the sums that wait for the epilogue share L1, which has at least 32 KB.
constexpr int64_t int8_block_bytes = int64_t{24} * 1024;
constexpr int64_t waiting_sums = 3072;

struct Int8Panels : Panels {
  const Int8Kernels& kernels = int8_kernels(is_small);
  int64_t groups = divide_up(rows, kernels.group);

  // What gives each side the sign that the kernels take.
  uint8_t left_flip() const { return left != left_byte_type ? 0x80 : 0; }
  uint8_t flip() const { return storage == DType::u8 ? 0x80 : 0; }
  bool has_row_terms() const { return flip() != 0; }
};

// The rows of the weights that make one group. The last may be short.
struct RowGroup {
  std::array<const uint8_t*, 4> rows{};
  int64_t count = 0;
};

void pack_group(const Int8Panels& layout, const RowGroup& from, int64_t step, int64_t column,
                uint8_t* to) {
  const int64_t size = layout.kernels.group;
  const int64_t columns = std::min(layout.width, layout.columns - column);
  const uint8_t flip = layout.flip();
  if (columns < layout.width || from.count < size) {
    std::fill_n(to, layout.width * size, 0);
  } else if (step == 1) {
    return layout.kernels.interleave(from.rows.data(), column, flip, to);
  }
  for (int64_t i = 0; i < from.count; ++i) {
    const uint8_t* row = from.rows[i] + column * step;
#pragma GCC unroll 4
    for (int64_t j = 0; j < columns; ++j) to[j * size + i] = row[j * step] ^ flip;
  }
}

// alpha * sum(b)
void write_column_terms(const Int8Panels& layout, std::byte* panel) {
  const std::span terms(reinterpret_cast<int32_t*>(panel), layout.width);
  if (layout.left_flip() == 0) return std::fill(terms.begin(), terms.end(), 0);
  layout.kernels.sum_columns(panel, layout.groups);
  const int64_t alpha = layout.left == DType::i8 ? -128 : 128;
  for (int32_t& term : terms) {
    term = static_cast<int32_t>(alpha * (term + layout.flip() * layout.rows));
  }
}

void pack_panels(const Int8Panels& layout, const Matrices& from, int64_t matrix, Interval panels,
                 std::byte* to) {
  const auto* source = reinterpret_cast<const uint8_t*>(from.data) + from.offsets[matrix];
  const int64_t size = layout.kernels.group;
  for (int64_t group = 0, tap = 0, depth = 0; group < layout.groups; ++group) {
    RowGroup rows{.count = std::min(size, layout.rows - group * size)};
    for (int64_t i = 0; i < rows.count; ++i, ++depth) {
      if (depth == from.depth) depth = 0, ++tap;
      rows.rows[i] = source + from.tap_offsets[tap] + depth * from.row_step;
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      std::byte* out = to + panel * layout.panel_step + layout.width * (word_bytes + group * size);
      pack_group(layout, rows, from.column_step, panel * layout.width,
                 reinterpret_cast<uint8_t*>(out));
    }
  }
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    layout.kernels.mark(to + panel * layout.panel_step, layout.groups);
    write_column_terms(layout, to + panel * layout.panel_step);
  }
}

// Looks at all the bytes from the first element to the last, so with gaps it may say no wrongly.
bool are_small(const Tensor& weights) {
  int64_t count = 1;
  for (int axis = 0; axis < weights.rank(); ++axis) {
    if (weights.strides[axis] < 0) return false;
    count += (weights.shape[axis] - 1) * weights.strides[axis];
  }
  const int raise = largest_small_weight + (weights.dtype == DType::u8 ? 128 : 0);
  const auto raised = [&](int64_t i) {
    return static_cast<uint8_t>(weights.as<uint8_t>()[i] + raise);
  };
  constexpr int64_t chunk = 256;  // A fixed count lets the compiler vectorise.
  uint8_t most = 0;
  int64_t done = 0;
  for (; done + chunk <= count && most <= 2 * largest_small_weight; done += chunk) {
    for (int64_t i = 0; i < chunk; ++i) most = std::max(most, raised(done + i));
  }
  for (; done < count && most <= 2 * largest_small_weight; ++done)
    most = std::max(most, raised(done));
  return most <= 2 * largest_small_weight;
}

std::optional<ConstantWeights> match_int8(const ir::Node& node, DType /*precision*/) {
  const Tensor* values = is_int8_gemm(node) ? constant_of(node.operand(1)) : nullptr;
  if (values == nullptr) return {};
  return ConstantWeights{*values};
}

PackedWeights pack_int8_weights(const ir::Node& node, const ConstantWeights& weights,
                                const Packing& packing) {
  const Matrices from = matrices_of(node.op, weights.values);
  const Panels layout = int8_panels(from, node.operand(0)->dtype(), are_small(weights.values));
  const Tensor data = Tensor::empty(DType::u8, {std::ssize(from.offsets) * layout.matrix_step()});
  pack_int8(from, layout, data.data, packing.threads);
  return {layout, data};
}

bool prepare_bytes(const Panels& panels, const std::byte* from, int64_t count, std::byte* to) {
  const Int8Panels layout{panels};
  const int64_t sum = layout.kernels.prepare_row(reinterpret_cast<const uint8_t*>(from), count,
                                                 layout.left_flip(), to);
  const auto term = static_cast<int32_t>(128 * sum);
  if (layout.has_row_terms()) std::memcpy(to + layout.groups * word_bytes, &term, sizeof term);
  return true;
}

void multiply_joined_taps(const Tile& tile) {
  Tile joined = tile;
  joined.taps = 1;
  joined.depth = tile.b_layout->rows;
  int8_kernels(tile.b_layout->is_small).multiply(joined);
}

Blocking::Left choose_left(const Problem& problem, const Int8Panels& layout) {
  using enum Blocking::Left;
  if (layout.kernels.group != word_bytes || layout.left_flip() != 0 || layout.has_row_terms()) {
    return prepared;
  }
  return problem.depth % word_bytes == 0 ? in_place : copied;
}

Blocking blocks_of_panels(const Problem& problem, int64_t panels, int64_t width) {
  const int64_t columns = even_size(problem.panels.count(), panels) * width;
  const int64_t tiles = std::max<int64_t>(waiting_sums / columns / tile_rows, 1);
  return {.width = width,
          .taps = problem.taps(),
          .depth = problem.depth,
          .columns = columns,
          .sums_rows = tiles * tile_rows};
}

// Finds the grid on which the slowest thread finishes first. Costs are in multiply-adds, of which a
// core with fused dots does about 128 in a cycle. `left_cost` is that of reading a byte of a row.
Grid choose_int8_grid(const Problem& problem, double left_cost, const ThreadPool& threads) {
  constexpr double cost_of_sum = 32;     // Its epilogue.
  constexpr double cost_of_weight = 10;  // From L3 or beyond.
  constexpr double cost_of_cell = 50e3;
  constexpr int64_t cost_of_work = 64;  // As task_count() measures that.
  const Panels& layout = problem.panels;
  const auto depth = static_cast<double>(layout.panel_step) / static_cast<double>(layout.width);
  const auto cost_of = [&](int64_t rows, int64_t columns) {
    const auto height = static_cast<double>(rows);
    const auto width = static_cast<double>(columns);
    return height * width * (depth + cost_of_sum) + height * depth * left_cost +
           width * depth * cost_of_weight + cost_of_cell;
  };
  const int64_t batch = problem.batch();
  const double total = static_cast<double>(batch) * cost_of(problem.rows(), problem.columns);
  const int64_t wanted = task_count(threads, static_cast<int64_t>(total / cost_of_work));
  if (wanted == 1) return {};

  const int64_t tiles = divide_up(problem.rows(), tile_rows);
  const int64_t cells = divide_up(wanted, batch);
  Grid grid;
  double best = std::numeric_limits<double>::infinity();
  for (int64_t across = 1; across <= std::min(cells, layout.count()); ++across) {
    for (int64_t down = 1; down <= std::min(cells / across, tiles); ++down) {
      const int64_t count = batch * down * across;
      const int64_t columns = divide_up(layout.count(), across) * layout.width;
      const double cell =
          cost_of(divide_up(problem.rows(), down), std::min(problem.columns, columns));
      // A thread that is held up can hand over its other cells, but not the one that it is in.
      const double time = cell * (static_cast<double>(divide_up(count, threads.size())) + 0.15);
      if (time >= best) continue;
      best = time;
      grid = {std::min(wanted, count), down, across, 1, layout.width};
    }
  }
  return grid;
}

GemmPlan plan_depthwise(const Problem& problem, const ThreadPool& threads) {
  const Panels& layout = problem.panels;
  Blocking blocking =
      blocks_of_panels(problem, waiting_sums / tile_rows / layout.width, layout.width);
  blocking.microkernel = depthwise_kernels(layout.left, layout.storage).multiply;
  const int64_t rows = problem.rows();
  const int64_t tasks = task_count(threads, problem.batch() * rows * layout.matrix_step() / 16);
  return {blocking,
          {.tasks = tasks, .row_parts = std::min(divide_up(tasks, problem.batch()), rows)}};
}

// The time goes in reading the panels.
GemmPlan plan_int8_row(const Problem& problem, const Int8Panels& layout,
                       const ThreadPool& threads) {
  const int64_t batch = problem.batch();
  const int64_t wanted = streaming_task_count(threads, batch * layout.matrix_step());
  const int64_t slices = batch >= wanted ? 1 : std::min(layout.count(), wanted);
  Blocking blocking = blocks_of_panels(problem, waiting_sums / layout.width, layout.width);
  blocking.microkernel = layout.kernels.multiply_row;
  return {blocking,
          {.tasks = wanted > 1 ? batch * slices : 1,
           .column_parts = slices,
           .column_unit = layout.width}};
}

GemmPlan plan_int8_tiles(const Problem& problem, const Int8Panels& layout, bool is_in_place,
                         const ThreadPool& threads) {
  const int64_t panels = std::clamp<int64_t>(int8_block_bytes / layout.panel_step, 1,
                                             waiting_sums / tile_rows / layout.width);
  const int64_t width = std::min(layout.width, round_up(layout.columns, layout.kernels.lanes));
  Blocking blocking = blocks_of_panels(problem, panels, width);
  blocking.microkernel = is_in_place ? layout.kernels.multiply : multiply_joined_taps;
  blocking.prefetch = Blocking::Prefetch::next_block;
  // A band stays in L2 while the blocks pass. Windows that are read in place overlap.
  const int64_t row_bytes = is_in_place ? problem.depth : layout.groups * word_bytes;
  const int64_t tiles = cache_bytes() / 4 / std::max(row_bytes, line_bytes) / tile_rows;
  blocking.band_rows = std::max<int64_t>(tiles, 1) * tile_rows;
  return {blocking, choose_int8_grid(problem, is_in_place ? 4 : 16, threads)};
}

GemmPlan plan_int8(const Problem& problem, const ThreadPool& threads) {
  if (problem.panels.is_depthwise) return plan_depthwise(problem, threads);
  const Int8Panels layout{problem.panels};
  const Blocking::Left left = choose_left(problem, layout);
  GemmPlan plan = problem.rows() == 1 && problem.taps() == 1
                      ? plan_int8_row(problem, layout, threads)
                      : plan_int8_tiles(problem, layout, left == Blocking::Left::in_place, threads);
  plan.blocking.left = left;
  if (left != Blocking::Left::in_place) {
    plan.blocking.left_row_bytes = (layout.groups + (layout.has_row_terms() ? 1 : 0)) * word_bytes;
  }
  return plan;
}

}  // namespace

bool is_int8_gemm(const ir::Node& node) {
  return (node.is<ir::MatMul>() || node.is<ir::Conv>()) &&
         ir::is_code_type(node.operand(0)->dtype()) && ir::is_code_type(node.operand(1)->dtype());
}

Panels int8_panels(const Matrices& weights, DType left, bool is_small) {
  Panels layout{.rows = weights.rows(),
                .columns = weights.columns,
                .storage = weights.dtype,
                .left = left,
                .is_small = is_small,
                .is_depthwise = weights.is_depthwise};
  if (weights.is_depthwise) {
    const DepthwiseKernels& kernels = depthwise_kernels(left, weights.dtype);
    layout.width = kernels.width;
    layout.panel_step = kernels.panel_bytes(layout.rows);
  } else {
    const Int8Kernels& kernels = int8_kernels(is_small);
    layout.width = kernels.width;
    layout.panel_step = kernels.panel_bytes(divide_up(layout.rows, kernels.group));
  }
  return layout;
}

void pack_int8(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads) {
  if (panels.is_depthwise) {
    const auto pack_panel = depthwise_kernels(panels.left, panels.storage).pack_panel;
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      pack_panel(from, panel * panels.width, panels.left, to + panel * panels.panel_step);
    }
    return;
  }
  const Int8Panels layout{panels};
  // Neighbouring panels are packed together, so that a row-major source is read by whole lines.
  const int64_t run = from.column_step == 1 ? 256 / layout.width : 1;
  const int64_t runs = divide_up(layout.count(), run);
  const auto pack_runs = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t matrix = index / runs;
      const int64_t first = index % runs * run;
      pack_panels(layout, from, matrix, {first, std::min(first + run, layout.count())},
                  to + matrix * layout.matrix_step());
    }
  };
  for_ranges(threads, std::ssize(from.offsets) * runs, run * layout.panel_step, pack_runs);
}

constinit const WeightFormat int8_format{
    .name = "int8",
    .matmul_step = "integer_matmul",
    .conv_step = "integer_conv",
    .match = match_int8,
    .pack = pack_int8_weights,
    .plan = plan_int8,
    .prepare_left = prepare_bytes,
};

}  // namespace ringlet::cpu
