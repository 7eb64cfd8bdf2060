// Products of bfloat16, for processors that multiply two pairs of them as fast as one of float32.
//
// A pair of neighbouring channels is as large as a float. So to Gemm this is a float32 product of
// half the depth, and only its microkernel knows better. The sums and the epilogue are float32.
#include <map>

#include "cpu/precision/parts.hpp"
#include "cpu/products/gemm.hpp"
#include "cpu/products/weights.hpp"
#include "ir/builder.hpp"
#include "passes/precision.hpp"
#include "passes/weights.hpp"

namespace ringlet::cpu {
namespace {

using runtime::Call;

// The `packed` format whose data are Panels of pairs.
constexpr std::string_view paired_format = "bf16_pairs";
// With fewer outputs, rounding the input takes longer than the multiplications that it saves.
constexpr int64_t least_paired_outputs = 32;
constexpr int64_t least_paired_channels = 16;

// Winograd saves more, and would magnify bfloat16's errors.
bool is_for_winograd(const ir::Node& node, const Tensor& filters) {
  const auto* conv = node.as<ir::Conv>();
  return conv != nullptr && conv->window.strides == Dims{1, 1} &&
         conv->window.dilations == Dims{1, 1} && filters.shape[1] == 3 && filters.shape[2] == 3;
}

bool suits_pairs(const ir::Node& node, const Tensor& filters) {
  const int64_t channels = filters.shape.back();
  return channels % 2 == 0 && channels >= least_paired_channels &&
         filters.shape[0] >= least_paired_outputs &&
         filters.size() >= passes::least_quantised_weights && !is_for_winograd(node, filters);
}

Tensor pack_pairs(const Tensor& filters, ThreadPool& threads) {
  const Tensor halves = rounded(filters, DType::bf16, threads);
  const int64_t columns = filters.shape[0];
  const int64_t depth = filters.size() / columns / 2;
  const Panels panels = Panels::of(depth, columns);
  Tensor data = Tensor::empty(DType::u32, {panels.matrix_step()});
  pack({.data = halves.data,
        .depth = depth,
        .columns = columns,
        .row_step = 1,
        .column_step = depth},
       panels, data.data, threads);
  return data;
}

class PairedProduct {
 public:
  explicit PairedProduct(const ir::Node& node) : output_(node) {
    if (const auto* conv = node.as<ir::Conv>()) window_ = conv->window;
  }

  void prepare(const Call& call) {
    const DimsView input = call.operands[0].shape;
    const DimsView result = call.results[0].shape;
    Dims pairs(input.begin(), input.end());
    pairs.back() /= 2;
    Problem problem{.extents = Dims(result.begin(), result.end() - 1),
                    .columns = result.back(),
                    .depth = pairs.back(),
                    .a = {.steps = dense_strides(pairs)},
                    .b = {.steps = Dims(result.size() - 1)},
                    .members = output_.prepare(call),
                    .kernels = &paired_microkernels()};
    problem.a.steps.pop_back();
    if (window_) add_windows(call, problem);
    problem.panels = Panels::of(call.operands[1].size() / result.back() / 2, result.back());
    gemm_.emplace(std::move(problem), call.threads->size());
  }

  void run(Call& call) {
    const int64_t count = call.operands[0].size();
    const int64_t input_bytes = whole_lines(count * narrow_bytes);
    std::byte* input = call.scratch(input_bytes + output_.scratch_bytes() + gemm_->scratch_bytes());
    rounding_.run(call.operands[0].data, count, input, *call.threads);
    output_.bind(call, input + input_bytes);
    gemm_->run(reinterpret_cast<const float*>(input), call.operands[1].data, output_,
               input + input_bytes + output_.scratch_bytes(), *call.threads);
  }

 private:
  void add_windows(const Call& call, Problem& problem) const {
    const DimsView image = call.operands[0].shape;
    std::vector<Windows::Axis> axes{{image[0], 1, {0}, image[0], problem.a.steps[0]}};
    bool is_pointwise = true;
    for (size_t i = 1; i < problem.extents.size(); ++i) {
      Dims shifts(call.operands[1].shape[i]);
      for (int64_t tap = 0; tap < std::ssize(shifts); ++tap) {
        shifts[tap] = tap * window_->dilations[i - 1] - call.scalars[i - 1];
      }
      const int64_t stride = window_->strides[i - 1];
      is_pointwise &= shifts == Dims{0} && stride == 1 && problem.extents[i] == image[i];
      axes.push_back({problem.extents[i], stride, std::move(shifts), image[i], problem.a.steps[i]});
    }
    if (is_pointwise) return;
    std::ranges::fill(problem.a.steps, 0);
    problem.position.steps = dense_strides(problem.extents);
    problem.windows.emplace(std::move(axes), problem.depth);
  }

  std::optional<ir::Window> window_;
  Rounding rounding_{DType::bf16};
  Output output_;
  std::optional<Gemm> gemm_;
};

}  // namespace

void pair_weights(ir::Function& function, ThreadPool& threads) {
  // Equal uses share one copy. No weight is freed meanwhile, so no address is reused.
  std::map<std::tuple<const std::byte*, Dims, Dims>, Tensor> known;
  ir::walk(function, [&](ir::Node& node) {
    const std::optional<Tensor> filters = passes::filters_of(node);
    if (!filters || !suits_pairs(node, *filters)) return;
    const auto [entry, is_new] =
        known.try_emplace({filters->data, filters->shape, filters->strides});
    if (is_new) entry->second = pack_pairs(*filters, threads);
    ir::Node& packed =
        ir::Builder(node).insert(ir::Packed{std::string(paired_format), {}, entry->second});
    node.set_operand(1, packed.add_result(node.operand(1)->type));
  });
}

std::optional<runtime::Kernel> paired_kernel(const ir::Node& node) {
  if (!node.is<ir::MatMul>() && !node.is<ir::Conv>()) return {};
  const auto* packed = node.operand(1)->made_by<ir::Packed>();
  if (packed == nullptr || packed->format != paired_format) return {};
  runtime::Kernel kernel = runtime::Kernel::of(PairedProduct(node));
  kernel.name = node.is<ir::Conv>() ? "bf16_conv" : "bf16_matmul";
  kernel.needs = {runtime::Needs::dense};
  if (const auto* conv = node.as<ir::Conv>()) kernel.scalars = conv->window.before;
  return kernel;
}

}  // namespace ringlet::cpu
