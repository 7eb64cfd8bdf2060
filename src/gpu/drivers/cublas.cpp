// Matrix products by cuBLASLt. Its matrices are column-major, so it is asked for the transpose of
// the result: the product of b's transpose and a's, each of which is the operand's memory as it is.
#include "gpu/devices.hpp"
#include "gpu/drivers/cublas_api.hpp"
#include "gpu/drivers/cuda_libraries.hpp"

namespace ringlet::gpu {
namespace cublas {
namespace {

using cuda::OwnedHandle;

constexpr uint64_t max_workspace_bytes = 32 << 20;  // What cuBLAS's manual advises for Hopper.

const Api* find_api() { return is_switched_off("cublas") ? nullptr : cuda::load_if_present<Api>(); }
const Api& api() { return *cuda::load_if_present<Api>(); }

void check(Status status, std::string_view call) {
  if (status == 0) return;
  fail(ErrorKind::run_error, "{} failed with cuBLAS error {}: {}", call, status,
       api().cublasLtGetStatusString(status));
}

template <class Create, class... Arguments>
OwnedHandle create(Create function, Status (*destroy)(Handle), Arguments... arguments) {
  Handle made = nullptr;
  check(function(&made, arguments...), "creating a handle or a descriptor");
  return {made, destroy};
}

// The value's type is the one that the attribute is documented to have.
template <class Setter, class T>
void set(Setter setter, const OwnedHandle& descriptor, int what, T value) {
  check(setter(descriptor.get(), what, static_cast<const void*>(&value), sizeof(T)),
        "setting an attribute");
}

int operand_type(const MatrixProblem& problem) {
  constexpr std::array types{real_f32, real_f32, real_f16, real_bf16};
  return types[static_cast<size_t>(problem.arithmetic)];
}

// For an operand of this row-major shape.
OwnedHandle layout_of(const MatrixProblem& problem, MatrixProblem::Operand operand, int type,
                      int64_t rows, int64_t columns) {
  if (operand.is_transposed == 0) std::swap(rows, columns);
  OwnedHandle layout = create(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy,
                              type, rows, columns, operand.leading_stride);
  if (problem.batch > 1) {
    const auto setter = api().cublasLtMatrixLayoutSetAttribute;
    set(setter, layout, batch_count, static_cast<int32_t>(problem.batch));
    set(setter, layout, batch_offset, operand.batch_stride);
  }
  return layout;
}

OwnedHandle product_of(const MatrixProblem& problem) {
  OwnedHandle product =
      create(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy,
             problem.arithmetic == Arithmetic::tf32 ? compute_tf32 : compute_f32, real_f32);
  const auto setter = api().cublasLtMatmulDescSetAttribute;
  set(setter, product, first_operation, problem.b.is_transposed != 0 ? transposed : as_is);
  set(setter, product, second_operation, problem.a.is_transposed != 0 ? transposed : as_is);
  if (problem.epilogue.has_bias != 0) {
    set(setter, product, epilogue_kind,
        problem.epilogue.has_relu != 0 ? then_bias_and_relu : then_bias);
    set(setter, product, bias_address, Routine::alignment);  // The heuristic reads its alignment.
  }
  return product;
}

OwnedHandle make_preference() {
  OwnedHandle preference =
      create(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
  const auto setter = api().cublasLtMatmulPreferenceSetAttribute;
  set(setter, preference, workspace_limit, max_workspace_bytes);
  set(setter, preference, reduction_schemes, reduce_in_f32);
  for (const int what : {alignment_a, alignment_b, alignment_c, alignment_d}) {
    set(setter, preference, what, static_cast<uint32_t>(Routine::alignment));
  }
  return preference;
}

class Multiplier final : public cuda::Library {
 public:
  Multiplier() { name = "cublasLtMatmul"; }

  std::optional<int64_t> workspace_for(DimsView problem) const override {
    const std::optional<GemmPlan>& plan = plan_for(problem);
    return plan ? std::optional<int64_t>(plan->choice.workspaceSize) : std::nullopt;
  }

  void enqueue(const Command& command, Handle stream) const override {
    const GemmPlan& plan = plan_for(command.words.subspan(command.pointer_count)).value();
    const float one = 1;
    const std::byte* residual = command.pointer(Routine::residual);
    const float beta = residual != nullptr ? 1 : 0;
    std::byte* result = command.pointer(Routine::result);
    if (const std::byte* bias = command.pointer(Routine::bias)) {
      set(api().cublasLtMatmulDescSetAttribute, plan.product, bias_address, bias);
    }
    check(api().cublasLtMatmul(
              handle_.get(), plan.product.get(), &one, command.pointer(Routine::right),
              plan.b.get(), command.pointer(Routine::left), plan.a.get(), &beta,
              residual != nullptr ? residual : result, plan.result.get(), result, plan.result.get(),
              &plan.choice.algo, command.pointer(Routine::workspace), plan.choice.workspaceSize,
              stream),
          name);
  }

 private:
  struct GemmPlan {
    OwnedHandle product, a, b, result;
    Heuristic choice{};
  };

  const std::optional<GemmPlan>& plan_for(DimsView problem) const {
    return plans_.find(problem, [this](const MatrixProblem& each) { return make_plan(each); });
  }

  std::optional<GemmPlan> make_plan(const MatrixProblem& problem) const {
    if (problem.epilogue.has_relu > problem.epilogue.has_bias) return {};
    const MatrixProblem::Operand dense{0, problem.columns, problem.rows * problem.columns};
    const int type = operand_type(problem);
    const int result_type = problem.gives_sums != 0 ? real_f32 : type;
    GemmPlan plan{product_of(problem),
                  layout_of(problem, problem.a, type, problem.rows, problem.depth),
                  layout_of(problem, problem.b, type, problem.depth, problem.columns),
                  layout_of(problem, dense, result_type, problem.rows, problem.columns)};
    int count = 0;
    const Status status = api().cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), plan.product.get(), plan.b.get(), plan.a.get(), plan.result.get(),
        plan.result.get(), preference_.get(), 1, &plan.choice, &count);
    if (status != 0 || count == 0 || plan.choice.state != 0) return {};
    return plan;
  }

  OwnedHandle handle_ = create(api().cublasLtCreate, api().cublasLtDestroy);
  OwnedHandle preference_ = make_preference();
  mutable cuda::PlanCache<MatrixProblem, GemmPlan> plans_;
};

}  // namespace
}  // namespace cublas

std::unique_ptr<cuda::Library> cuda::make_cublas() {
  return cublas::find_api() != nullptr ? std::make_unique<cublas::Multiplier>() : nullptr;
}

std::string cuda::describe_cublas() {
  if (cublas::find_api() == nullptr) return "";
  const size_t version = cublas::api().cublasLtGetVersion();
  return fmt::format("cuBLASLt {}.{}", version / 10000, version / 100 % 100);
}

}  // namespace ringlet::gpu
