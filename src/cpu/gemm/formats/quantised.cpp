// Weights of 8 bits or fewer behind a `dequantise`, times float32 activations.
//
// Up to four rows multiply the values as they are unpacked in registers. More rows share one panel
// at a time as float32. Threads take whole panels, so each weight is read once.
#include <algorithm>

#include "cpu/gemm/formats/quantised_kernels.hpp"
#include "cpu/gemm/formats/quantised_packing.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

// In the units of task_count(): a vector of weights takes about a cycle.
constexpr int64_t weights_per_work = 4;

PackedWeights pack_quantised(const ir::Node& /*node*/, const ConstantWeights& weights,
                             const Packing& packing) {
  return pack_quantised_panels(weights, microkernels().panel_width, longest_block(weights.op),
                               packing.threads);
}

GemmPlan plan_quantised(const Problem& problem, const ThreadPool& threads) {
  const QuantisedPanels layout{problem.panels};
  const int64_t all_rows = problem.batch() * problem.rows();
  const int64_t work = all_rows * problem.columns * problem.depth / weights_per_work;
  const int64_t tasks =
      std::min(layout.count(),
               all_rows == 1 ? streaming_task_count(threads, 2 * work) : task_count(threads, work));
  const Grid grid{.tasks = tasks, .column_parts = tasks, .column_unit = layout.width};
  if (problem.rows() > max_direct_rows) return {Blocking::unpacking(problem), grid};
  return {{.microkernel = quantised_kernels().multiply,
           .width = layout.width,
           .depth = problem.depth,
           .columns = layout.count() * layout.width,
           .left = Blocking::Left::prepared,
           .left_row_bytes = PreparedFloats(layout).size * float_bytes},
          grid};
}

bool prepare_floats(const Panels& layout, const std::byte* from, int64_t /*count*/, std::byte* to) {
  return quantised_kernels().prepare_row(reinterpret_cast<const float*>(from), layout,
                                         reinterpret_cast<float*>(to));
}

void unpack_quantised(const Tile& tile, int64_t first_row, float* to) {
  quantised_kernels().unpack(tile, first_row, to);
}

}  // namespace

constinit const WeightFormat quantised_format{
    .name = "quantised",
    .matmul_step = "quantised_matmul",
    .match = match_quantised,
    .pack = pack_quantised,
    .plan = plan_quantised,
    .prepare_left = prepare_floats,
    .unpack = unpack_quantised,
    .gather_row = gather_quantised,
};

}  // namespace ringlet::cpu
