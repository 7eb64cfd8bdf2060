// Matrix products.
#include "onnx/ops/network.hpp"

namespace ringlet::onnx {
namespace {

Expr scaled(const Expr& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::f64) * factor, x.dtype());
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

// One product for each selection, so that no expert's weights are ever copied.
Expr grouped_mat_mul(Op& op) {
  const Expr x = ranked_input(op, 0, 2, "the input");
  const Expr given = ranked_input(op, 1, 3, "the weights");
  const Expr weights = op.flag("transB") ? move_axis(given, 1, 2) : given;
  const Extent& count = weights.extent(0);
  const Extent selections = ranked_input(op, 2, 2, "the indices").extent(1);
  const Expr groups = require_shape(index_input(op, 2), {x.extent(0), selections}, "the indices");
  const Expr biases =
      op.has_input(3) ? require_shape(op.input(3), {count, weights.extent(2)}, "the bias") : Expr();
  const Shape shape = joined(groups.shape(), {weights.extent(2)});
  if (groups.size() == 0) return full(op.builder(), x.dtype(), shape, 0);
  const Expr flat_groups = flattened_from(groups, 0);
  const auto step = [&](const Extent& which, const Exprs& /*carried*/) {
    const Extent group = as_extent(index(flat_groups, 0, which));
    op.builder().require(both(less_equal(0, group), less(group, count)), "there is no group ",
                         group, " among ", count);
    const Expr y = matmul(index(x, 0, floor_div(which, selections)), index(weights, 0, group));
    return Exprs{biases ? y + index(biases, 0, group) : y};
  };
  return reshape(repeat(op.builder(), groups.size(), {}, step)[0], shape);
}

}  // namespace

std::span<const Operator> product_operators() {
  static constexpr Operator table[] = {
      {"Gemm", 1, gemm},
      {"GroupedMatMul", 29, grouped_mat_mul},
      {"MatMul", 1, mat_mul},
  };
  return table;
}

}  // namespace ringlet::onnx
