// Integer weights behind a `dequantise`, in a matmul that may round its activations.
//
// Each block of a row is rounded to bytes with a scale of its own, and meets the weights' block in
// integer dot products. One microkernel serves any number of rows.
#include <algorithm>
#include <numeric>

#include "cpu/gemm/formats/quantised_dots_kernels.hpp"
#include "cpu/gemm/formats/quantised_packing.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

// The sum of a block's codes must fit 16 bits. A longer block is cut finely, as it rounds badly.
constexpr int64_t longest_rounded_block = 256;
constexpr int64_t cut_block = 64;
// In the units of task_count(): with VNNI, a Zen 5 core does about this many in 0.15 ns.
constexpr int64_t products_per_work = 48;
// With this many rows to a band, fetching the weights for it takes a tenth of a core's bandwidth.
constexpr int64_t tallest_band = 64;
constexpr int64_t sums_before_epilogue = 8192;  // They are still in L1.

std::optional<ConstantWeights> match_quantised_dots(const ir::Node& node, DType precision) {
  const auto* op = node.as<ir::MatMul>();
  if (op == nullptr || !op->may_round_left) return {};
  std::optional<ConstantWeights> weights = match_quantised(node, precision);
  return weights && weights->linearising_flip() ? weights : std::nullopt;
}

PackedWeights pack_quantised_dots(const ir::Node& /*node*/, const ConstantWeights& weights,
                                  const Packing& packing) {
  int64_t block = longest_block(weights.op);
  if (block > longest_rounded_block) {
    block = block >= weights.op.columns ? cut_block : std::gcd(block, cut_block);
  }
  const int64_t width = quantised_dots_kernels(weights.op.bits).width;
  return pack_quantised_panels(weights, width, block, packing.threads);
}

// Every task rounds its own rows, so threads take bands first, and slices of panels only if those
// are too few. They all get the same number of cells.
Grid choose_dots_grid(const Problem& problem, int64_t band_rows, const ThreadPool& pool) {
  const Panels& layout = problem.panels;
  const int64_t pass_rows = quantised_dots_kernels(layout.bits).pass_rows;
  const int64_t batch = problem.batch();
  const int64_t rows = problem.rows();
  const int64_t panels = divide_up(problem.columns, layout.width);
  const int64_t bytes = panels * layout.panel_step * float_bytes;
  const int64_t work =
      std::max(bytes / 2, rows * problem.columns * problem.depth / products_per_work);
  const int64_t threads = std::min<int64_t>(task_count(pool, batch * work), pool.size());

  int64_t bands = divide_up(rows, band_rows);
  int64_t slices = std::max<int64_t>(threads / (batch * bands), 1);
  while (threads % slices != 0) --slices;
  bands = std::min(round_up(bands, divide_up(threads / slices, batch)), divide_up(rows, pass_rows));
  if (batch * bands == 1) slices = std::max(slices, streaming_task_count(pool, bytes / rows));
  slices = std::min(slices, panels);
  return {.tasks = threads > 1 ? batch * bands * slices : 1,
          .row_parts = bands,
          .column_parts = slices,
          .row_unit = pass_rows,
          .column_unit = layout.width};
}

GemmPlan plan_quantised_dots(const Problem& problem, const ThreadPool& threads) {
  const QuantisedPanels layout{problem.panels};
  const int64_t row_bytes = RoundedRow(layout).bytes;
  const bool fits_cache = tallest_band * row_bytes <= cache_bytes() / 2;
  const int64_t band_rows = fits_cache ? tallest_band : tallest_band / 2;
  const int64_t whole_band = round_up(band_rows, tile_rows);
  return {{.microkernel = quantised_dots_kernels(layout.bits).multiply,
           .width = layout.width,
           .depth = problem.depth,
           .columns =
               round_up(sums_before_epilogue / std::min(problem.rows(), band_rows), layout.width),
           .band_rows = whole_band,
           .tile_height = whole_band,
           .left = Blocking::Left::prepared,
           .left_row_bytes = row_bytes},
          choose_dots_grid(problem, band_rows, threads)};
}

bool round_to_bytes(const Panels& layout, const std::byte* from, int64_t /*count*/, std::byte* to) {
  quantised_dots_kernels(layout.bits).round_row(reinterpret_cast<const float*>(from), layout, to);
  return true;
}

}  // namespace

constinit const WeightFormat quantised_dots_format{
    .name = "quantised_dots",
    .matmul_step = "quantised_integer_matmul",
    .match = match_quantised_dots,
    .pack = pack_quantised_dots,
    .plan = plan_quantised_dots,
    .prepare_left = round_to_bytes,
    .gather_row = gather_quantised,
};

}  // namespace ringlet::cpu
