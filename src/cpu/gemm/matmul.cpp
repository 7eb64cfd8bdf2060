// States a matmul as a GEMM.
#include <utility>

#include "cpu/gemm/factors.hpp"

namespace ringlet::cpu {
namespace {

// Whether a loop comes back to the product's weights with few others in between, as an RNN does.
bool is_recurrent(const ir::Node& product) {
  constexpr int max_products = 2;
  const ir::Node* owner = product.parent().owner();
  if (owner == nullptr || !owner->is<ir::Loop>()) return false;
  int products = 0;
  for (const ir::Node& node : product.parent()) {
    if (node.is<ir::MatMul>() && ++products > max_products) return false;
  }
  return true;
}

class MatMulKernel {
 public:
  MatMulKernel(const ir::Node& node, Factors factors)
      : output_(node), factors_(std::move(factors)), alternates_(is_recurrent(node)) {}

  void prepare(const Call& call) {
    factors_.prepare(ir::MatMul{}, call);
    const View a = factors_.left(call);
    const DimsView shape = call.results[0].shape;
    Problem problem = factors_.problem();
    problem.extents.assign(shape.begin(), shape.end() - 1);
    problem.columns = shape.back();
    problem.depth = a.shape.back();
    problem.a.steps = broadcast_strides(a, shape.size());
    problem.a.steps.pop_back();
    problem.epilogue_operands = output_.prepare(call);
    describe_b(call.operands[1], problem);
    gemm_.emplace(std::move(problem), *call.threads);
  }

  void run(Call& call) {
    std::byte* scratch =
        call.scratch(output_.scratch_bytes() + factors_.scratch_bytes() + gemm_->scratch_bytes());
    output_.bind(call, scratch);
    scratch += output_.scratch_bytes();
    const auto [a, b] = factors_.bind(call, scratch);
    gemm_->run(a, b, output_, scratch + factors_.scratch_bytes(), *call.threads, order_);
    if (!alternates_) return;
    order_ = order_ == Gemm::Order::forwards ? Gemm::Order::backwards : Gemm::Order::forwards;
  }

 private:
  static void describe_b(View b, Problem& problem) {
    Dims packed_strides;
    if (problem.is_packed) {
      Dims shape(b.shape.begin(), b.shape.end());
      shape[shape.size() - 2] = 1;
      shape.back() = problem.panels.matrix_step();
      packed_strides = dense_strides(shape);
      b.strides = packed_strides;
    }
    Dims& steps = problem.b.steps;
    steps = broadcast_strides(b, problem.extents.size() + 1);
    if (!problem.is_packed) {
      problem.b.column_step = steps.back();
      problem.b_row_step = steps[steps.size() - 2];
    }
    steps.pop_back();
    steps.back() = 0;
  }

  Output output_;
  Factors factors_;
  bool alternates_;
  std::optional<Gemm> gemm_;
  Gemm::Order order_ = Gemm::Order::forwards;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::MatMul& /*op*/, const ir::Node& node) {
  if (!is_float_gemm(node) && !is_int8_gemm(node) && !is_wide_gemm(node)) return {};
  const Factors factors(node);
  return make_kernel(factors.format().matmul_step, MatMulKernel(node, factors),
                     {factors.left_needs()});
}

}  // namespace ringlet::cpu
