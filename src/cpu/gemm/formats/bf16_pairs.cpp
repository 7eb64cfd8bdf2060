// Weights of bfloat16, for processors that multiply two pairs of them as fast as one of float32.
//
// A pair of neighbouring channels is as large as a float. So to the driver this is a float32 GEMM
// of half the depth, and only its microkernel knows better. The sums and the epilogue are float32.
#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/formats/rounding.hpp"
#include "cpu/isa.hpp"
#include "passes/quantise/precision.hpp"

namespace ringlet::cpu {
namespace {

// With fewer outputs, rounding the input takes longer than the multiplications that it saves.
constexpr int64_t min_paired_outputs = 32;
constexpr int64_t min_paired_channels = 16;

// Winograd saves more, and would magnify bfloat16's errors.
bool is_for_winograd(const ir::Node& node, const Tensor& filters) {
  const auto* conv = node.as<ir::Conv>();
  return conv != nullptr && conv->window.strides == Dims{1, 1} &&
         conv->window.dilations == Dims{1, 1} && filters.shape[1] == 3 && filters.shape[2] == 3;
}

bool suits_pairs(const ir::Node& node, const Tensor& filters) {
  const int64_t channels = filters.shape.back();
  return channels % 2 == 0 && channels >= min_paired_channels &&
         filters.shape[0] >= min_paired_outputs &&
         filters.size() >= passes::min_quantised_weights && !is_for_winograd(node, filters);
}

std::optional<ConstantWeights> match_pairs(const ir::Node& node, DType precision) {
  if (precision != DType::bf16 || !has_bfloat16_dots()) return {};
  std::optional<Tensor> filters = passes::filters_of(node);
  if (!filters || !suits_pairs(node, *filters)) return {};
  return ConstantWeights{*std::move(filters)};
}

PackedWeights pack_pairs(const ir::Node& /*node*/, const ConstantWeights& filters,
                         const Packing& packing) {
  const Tensor halves = rounded(filters.values, DType::bf16, packing.threads);
  const int64_t columns = halves.shape[0];
  const int64_t depth = halves.size() / columns / 2;
  const Matrices from{
      .data = halves.data, .depth = depth, .columns = columns, .row_step = 1, .column_step = depth};
  const Panels layout = Panels::of(depth, columns);
  const Tensor data = Tensor::empty(DType::u32, {layout.matrix_step()});
  pack_floats(from, layout, data.data, packing.threads);
  return {layout, data};
}

GemmPlan plan_pairs(const Problem& problem, const ThreadPool& threads) {
  return plan_floats(problem, threads.size(), paired_microkernels());
}

bool round_left(const Panels& /*layout*/, const std::byte* from, int64_t count, std::byte* to) {
  static const auto& rounding = *new Rounding(DType::bf16);
  rounding.run(from, count, to);
  return true;
}

}  // namespace

constinit const WeightFormat bf16_pairs_format{
    .name = "bf16_pairs",
    .matmul_step = "bf16_matmul",
    .conv_step = "bf16_conv",
    .match = match_pairs,
    .pack = pack_pairs,
    .plan = plan_pairs,
    .prepare_left = round_left,
    .reads_pairs = true,
};

}  // namespace ringlet::cpu
