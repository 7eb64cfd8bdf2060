// The filters by which operators read between the elements of a tensor.
#pragma once

#include "ir/builder/expr.hpp"

namespace ringlet::ir {

constexpr double usual_cubic = -0.75;  // The coefficient that ONNX takes from OpenCV and PyTorch.

// The weight of an element at a distance, which is not negative.
Expr linear_weight(const Expr& distance);
Expr cubic_weight(const Expr& distance, double coefficient);

// The elements on one axis that contribute to each of some samples.
struct Neighbour {
  Expr position;  // i64
  Expr weight;
};
using Neighbours = std::vector<Neighbour>;

// The positions may lie outside the axis.
Neighbours neighbours_of(const Expr& coordinates, Interpolation filter);

// Samples `image`, which is [leading..., axes..., channels], at the `leading` indices and at each
// combination of neighbours, and combines the weighted samples. The indices, positions and weights
// broadcast together, and the result has their shape and then the channels.
Expr blend(const Expr& image, const Exprs& leading, const std::vector<Neighbours>& axes,
           ScalarOp combine = ScalarOp::add);

// The expansion of the composite.
Expr interpolated(const Interpolate& op, const Expr& images, std::span<const Expr> coordinates);

}  // namespace ringlet::ir
