// Convolutions by cuDNN.
#include "gpu/devices.hpp"
#include "gpu/drivers/cuda_libraries.hpp"
#include "gpu/drivers/cudnn_api.hpp"

namespace ringlet::gpu {
namespace cudnn {
namespace {

using cuda::OwnedHandle;

constexpr size_t max_workspace_bytes = 256 << 20;  // Each concurrent run has its own.

const Api* find_api() { return is_switched_off("cudnn") ? nullptr : cuda::load_if_present<Api>(); }
const Api& api() { return *cuda::load_if_present<Api>(); }

void check(Status status, std::string_view call) {
  if (status == 0) return;
  fail(ErrorKind::run_error, "{} failed with cuDNN error {}: {}", call, status,
       api().cudnnGetErrorString(status));
}

OwnedHandle create(Status (*function)(Handle*), Status (*destroy)(Handle)) {
  Handle made = nullptr;
  check(function(&made), "creating a handle or a descriptor");
  return {made, destroy};
}

int data_type(const ConvolutionProblem& problem) {
  constexpr std::array types{data_f32, data_f32, data_f16, data_bf16};
  return types[static_cast<size_t>(problem.arithmetic)];
}

OwnedHandle image_of(const ConvolutionProblem& problem, int64_t channels,
                     ConvolutionProblem::Pair size) {
  OwnedHandle image = create(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor);
  check(api().cudnnSetTensor4dDescriptor(image.get(), channels_last, data_type(problem),
                                         problem.batch, channels, size[0], size[1]),
        "cudnnSetTensor4dDescriptor");
  return image;
}

OwnedHandle filter_of(const ConvolutionProblem& problem) {
  OwnedHandle filter =
      create(api().cudnnCreateFilterDescriptor, api().cudnnDestroyFilterDescriptor);
  check(api().cudnnSetFilter4dDescriptor(
            filter.get(), data_type(problem), channels_last, problem.output_channels,
            problem.input_channels / problem.groups, problem.taps[0], problem.taps[1]),
        "cudnnSetFilter4dDescriptor");
  return filter;
}

OwnedHandle window_of(const ConvolutionProblem& problem) {
  OwnedHandle window =
      create(api().cudnnCreateConvolutionDescriptor, api().cudnnDestroyConvolutionDescriptor);
  check(api().cudnnSetConvolution2dDescriptor(window.get(), problem.padding[0], problem.padding[1],
                                              problem.strides[0], problem.strides[1],
                                              problem.dilations[0], problem.dilations[1],
                                              cross_correlation, data_f32),
        "cudnnSetConvolution2dDescriptor");
  check(api().cudnnSetConvolutionGroupCount(window.get(), problem.groups),
        "cudnnSetConvolutionGroupCount");
  // Left to itself, cuDNN rounds float32 operands to TF32.
  const int math = problem.arithmetic == Arithmetic::f32 ? no_tensor_cores : tensor_cores;
  check(api().cudnnSetConvolutionMathType(window.get(), math), "cudnnSetConvolutionMathType");
  return window;
}

OwnedHandle bias_of(ConvolutionProblem problem) {
  problem.batch = 1;
  return image_of(problem, problem.output_channels, {1, 1});
}

OwnedHandle activation_of(const ConvolutionProblem& problem) {
  OwnedHandle activation =
      create(api().cudnnCreateActivationDescriptor, api().cudnnDestroyActivationDescriptor);
  const int mode = problem.epilogue.has_relu != 0 ? relu : no_activation;
  check(api().cudnnSetActivationDescriptor(activation.get(), mode, keeps_nan, 0),
        "cudnnSetActivationDescriptor");
  return activation;
}

class Convolver final : public cuda::Library {
 public:
  Convolver() { name = "cudnnConvolutionForward"; }

  std::optional<int64_t> workspace_for(DimsView problem) const override {
    const std::optional<ConvPlan>& plan = plan_for(problem);
    return plan ? std::optional<int64_t>(plan->workspace_bytes) : std::nullopt;
  }

  void enqueue(const Command& command, Handle stream) const override {
    const ConvPlan& plan = plan_for(command.words.subspan(command.pointer_count)).value();
    const float one = 1;
    const float zero = 0;
    check(api().cudnnSetStream(handle_.get(), stream), "cudnnSetStream");
    const std::byte* x = command.pointer(Routine::left);
    const std::byte* weights = command.pointer(Routine::right);
    const std::byte* bias = command.pointer(Routine::bias);
    const std::byte* residual = command.pointer(Routine::residual);
    std::byte* workspace = command.pointer(Routine::workspace);
    std::byte* y = command.pointer(Routine::result);
    if (bias == nullptr) {
      return check(
          api().cudnnConvolutionForward(handle_.get(), &one, plan.x.get(), x, plan.filter.get(),
                                        weights, plan.window.get(), plan.algorithm, workspace,
                                        plan.workspace_bytes, &zero, plan.y.get(), y),
          name);
    }
    check(api().cudnnConvolutionBiasActivationForward(
              handle_.get(), &one, plan.x.get(), x, plan.filter.get(), weights, plan.window.get(),
              plan.algorithm, workspace, plan.workspace_bytes, residual != nullptr ? &one : &zero,
              plan.y.get(), residual != nullptr ? residual : y, plan.bias.get(), bias,
              plan.activation.get(), plan.y.get(), y),
          "cudnnConvolutionBiasActivationForward");
  }

 private:
  struct ConvPlan {
    OwnedHandle x, filter, window, y, bias, activation;
    int algorithm = 0;
    size_t workspace_bytes = 0;
  };

  const std::optional<ConvPlan>& plan_for(DimsView problem) const {
    return plans_.find(problem, [this](const ConvolutionProblem& each) { return make_plan(each); });
  }

  // Takes the first algorithm, in cuDNN's order, that works with this arithmetic and fits. Those
  // by Fourier's or Winograd's transform would let a pixel harm results that do not see it.
  std::optional<ConvPlan> make_plan(const ConvolutionProblem& problem) const {
    ConvPlan plan{image_of(problem, problem.input_channels, problem.input),
                  filter_of(problem),
                  window_of(problem),
                  image_of(problem, problem.output_channels, problem.output),
                  bias_of(problem),
                  activation_of(problem)};
    // A bias with no activation is documented only for one algorithm.
    const bool has_one_algorithm = problem.epilogue.has_bias > problem.epilogue.has_relu;
    std::array<Candidate, 2 * algorithm_count> candidates{};  // With and without tensor cores.
    int count = 0;
    const Status status = api().cudnnGetConvolutionForwardAlgorithm_v7(
        handle_.get(), plan.x.get(), plan.filter.get(), plan.window.get(), plan.y.get(),
        candidates.size(), &count, candidates.data());
    if (status != 0) return {};  // It calls some problems bad parameters, and others unsupported.
    for (const Candidate& candidate : std::span(candidates).first(count)) {
      plan.algorithm = candidate.algo;
      if (candidate.status == 0 && candidate.algo < first_transform &&
          (!has_one_algorithm || candidate.algo == precomputed_gemm) &&
          api().cudnnGetConvolutionForwardWorkspaceSize(
              handle_.get(), plan.x.get(), plan.filter.get(), plan.window.get(), plan.y.get(),
              plan.algorithm, &plan.workspace_bytes) == 0 &&
          plan.workspace_bytes <= max_workspace_bytes) {
        return plan;
      }
    }
    return {};
  }

  OwnedHandle handle_ = create(api().cudnnCreate, api().cudnnDestroy);
  mutable cuda::PlanCache<ConvolutionProblem, ConvPlan> plans_;
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<cuda::Library> cuda::make_cudnn() {
  return cudnn::find_api() != nullptr ? std::make_unique<cudnn::Convolver>() : nullptr;
}

std::string cuda::describe_cudnn() {
  if (cudnn::find_api() == nullptr) return "";
  const size_t version = cudnn::api().cudnnGetVersion();
  return fmt::format("cuDNN {}.{}", version / 10000, version / 100 % 100);
}

}  // namespace ringlet::gpu
