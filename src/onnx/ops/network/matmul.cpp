// Matrix products.
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

Expr scaled(const Expr& x, double factor) {
  if (factor == 1) return x;
  return cast(as_real(x) * factor, x.dtype());
}

Expr gemm(Op& op) {
  Expr a = op.opset() < 29 ? ranked_input(op, 0, 2, "A") : op.input(0);
  Expr b = ranked_input(op, 1, 2, "B");
  if (op.flag("transA") && a.rank() > 1) a = move_axis(a, -1, -2);
  if (op.flag("transB")) b = move_axis(b, -1, -2);
  if (op.opset() < 7) op.ignore("broadcast");
  const Expr y = scaled(matmul(a, b), op.real("alpha", 1));
  const double beta = op.real("beta", 1);
  if (!op.has_input(2) || beta == 0) return y;
  return y + broadcast_to(scaled(op.input(2), beta), y.shape());
}

Expr mat_mul(Op& op) { return matmul(op.input(0), op.input(1)); }

}  // namespace

std::span<const Operator> product_operators() {
  static constexpr Operator table[] = {
      {"Gemm", 1, gemm},
      {"MatMul", 1, mat_mul},
  };
  return table;
}

}  // namespace ringlet::onnx
