// Activation functions.
#include <cmath>
#include <numbers>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

using Curve = Expr (*)(Op& op, const Expr& x);

// Applies a function to input 0, in at least f32.
template <Curve function>
Expr activate(Op& op) {
  const Expr x = real_input(op, 0);
  return cast(function(op, widen(x)), x.dtype());
}

// The same, multiplied by input 1.
template <Curve function>
Expr gate(Op& op) {
  const Expr x = real_input(op, 0);
  const Expr value = require_shape(op.input(1), x.shape(), "B");
  return cast(function(op, widen(x)) * widen(value), x.dtype());
}

Expr celu(Op& op, const Expr& x) {
  const double alpha = op.real("alpha", 1);
  return maximum(x, 0) + minimum((exp(x / alpha) - 1) * alpha, 0);
}

Expr elu(Op& op, const Expr& x) { return select(x < 0, (exp(x) - 1) * op.real("alpha", 1), x); }

Expr gelu(Op& op, const Expr& x) {
  using std::numbers::pi;
  using std::numbers::sqrt2;
  if (op.choice("approximate", {"none", "tanh"}) == 0) return x * 0.5 * (erf(x * (1 / sqrt2)) + 1);
  return x * 0.5 * (tanh((x + x * x * x * 0.044715) * std::sqrt(2 / pi)) + 1);
}

Expr hard_sigmoid(Op& op, const Expr& x) {
  return clamp(x * op.real("alpha", 0.2F) + op.real("beta", 0.5), 0, 1);
}

Expr hard_swish(Op& /*op*/, const Expr& x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Expr hyperbolic_tangent(Op& /*op*/, const Expr& x) { return tanh(x); }

Expr leaky_relu(Op& op, const Expr& x) {
  const double alpha = op.real("alpha", 0.01F);
  if (alpha > 0 && alpha <= 1) return maximum(x, x * alpha);
  return select(x < 0, x * alpha, x);
}

Expr logistic(Op& /*op*/, const Expr& x) { return sigmoid(x); }

Expr mish(Op& /*op*/, const Expr& x) { return x * tanh(softplus(x)); }

Expr selu(Op& op, const Expr& x) {
  const Expr negative = (exp(x) - 1) * op.real("alpha", 1.67326319217681884765625);
  return select(x > 0, x, negative) * op.real("gamma", 1.05070102214813232421875);
}

Expr soft_plus(Op& /*op*/, const Expr& x) { return softplus(x); }

Expr soft_sign(Op& /*op*/, const Expr& x) { return x / (abs(x) + 1); }

Expr swish(Op& op, const Expr& x) {
  const double alpha = op.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Expr thresholded_relu(Op& op, const Expr& x) { return select(x > op.real("alpha", 1), x, 0); }

// These take integers too -----------------------------------------------------------------------

Expr relu(Op& op) { return maximum(op.input(0), 0); }

Expr parametric_relu(Op& op) {
  const Expr x = widen(op.input(0));
  return cast(select(x < 0, x * widen(op.input(1)), x), op.input(0).dtype());
}

Expr shrink(Op& op) {
  const Expr x = as_real(op.input(0));
  const double bias = op.real("bias", 0);
  const double limit = op.real("lambd", 0.5);
  return cast(select(x < -limit, x + bias, select(x > limit, x - bias, 0)), op.input(0).dtype());
}

}  // namespace

std::span<const Operator> activation_operators() {
  static constexpr Operator table[] = {
      {"Celu", 12, activate<celu>},
      {"Elu", 6, activate<elu>},
      {"GeGLU", 29, gate<gelu>},
      {"Gelu", 20, activate<gelu>},
      {"HardSigmoid", 6, activate<hard_sigmoid>},
      {"HardSwish", 14, activate<hard_swish>},
      {"LeakyRelu", 6, activate<leaky_relu>},
      {"Mish", 18, activate<mish>},
      {"PRelu", 7, parametric_relu},
      {"Relu", 6, relu},
      {"Selu", 6, activate<selu>},
      {"Shrink", 9, shrink},
      {"Sigmoid", 6, activate<logistic>},
      {"Softplus", 1, activate<soft_plus>},
      {"Softsign", 1, activate<soft_sign>},
      {"SwiGLU", 28, gate<swish>},
      {"Swish", 24, activate<swish>},
      {"Tanh", 6, activate<hyperbolic_tangent>},
      {"ThresholdedRelu", 10, activate<thresholded_relu>},
  };
  return table;
}

}  // namespace ringlet::onnx
