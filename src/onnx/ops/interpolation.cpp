#include "onnx/ops/interpolation.hpp"

namespace ringlet::onnx::network {

Expr linear_weight(const Expr& distance) { return maximum(1 - distance, 0); }

// Keys's cubic convolution, factored so that it is exactly 0 at distances 1 and 2.
Expr cubic_weight(const Expr& distance, double coefficient) {
  const Expr x = minimum(distance, 2);
  const Expr near = (x * (coefficient + 2) - 1) * x - 1;
  const Expr far = (x - 2) * (x - 2) * coefficient;
  return (x - 1) * select(x < 1, near, far);
}

}  // namespace ringlet::onnx::network
