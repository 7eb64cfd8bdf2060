// States a matmul as a Problem.
#include <utility>

#include "cpu/products/gemm.hpp"
#include "cpu/products/kernels.hpp"
#include "cpu/products/weights.hpp"

namespace ringlet::cpu {
namespace {

using runtime::Call;
using runtime::View;

class MatMul {
 public:
  explicit MatMul(const ir::Node& node) : output_(node), storage_(packed_storage(node)) {}

  void prepare(const Call& call) {
    const View& a = call.operands[0];
    const DimsView shape = call.results[0].shape;
    Problem problem{.extents = Dims(shape.begin(), shape.end() - 1),
                    .columns = shape.back(),
                    .depth = a.shape.back(),
                    .a = {.steps = broadcast_strides(a, shape.size())},
                    .members = output_.prepare(call)};
    problem.a.steps.pop_back();
    describe_b(call.operands[1], problem);
    gemm_.emplace(std::move(problem), call.threads->size());
  }

  void run(Call& call) {
    std::byte* scratch = call.scratch(output_.scratch_bytes() + gemm_->scratch_bytes());
    output_.bind(call, scratch);
    gemm_->run(call.operands[0].as<float>(), call.operands[1].data, output_,
               scratch + output_.scratch_bytes(), *call.threads);
  }

 private:
  void describe_b(View b, Problem& problem) const {
    Dims packed_strides;
    if (storage_) {
      problem.panels = Panels::of(problem.depth, problem.columns, *storage_);
      Dims shape(b.shape.begin(), b.shape.end());
      shape[shape.size() - 2] = 1;
      shape.back() = problem.panels->matrix_step();
      packed_strides = dense_strides(shape);
      b.strides = packed_strides;
    }
    Dims& steps = problem.b.steps;
    steps = broadcast_strides(b, problem.extents.size() + 1);
    problem.b.column_step = steps.back();
    steps.pop_back();
    problem.b_row_step = std::exchange(steps.back(), 0);
  }

  Output output_;
  std::optional<DType> storage_;
  std::optional<Gemm> gemm_;
};

}  // namespace

runtime::Kernel matmul_kernel(const ir::Node& node) {
  runtime::Kernel kernel = runtime::Kernel::of(MatMul(node));
  kernel.name = "matmul";
  kernel.needs = {runtime::Needs::unit_last_stride};
  return kernel;
}

}  // namespace ringlet::cpu
