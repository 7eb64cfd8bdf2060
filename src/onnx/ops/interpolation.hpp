// The filters by which operators read between the elements of a tensor.
#pragma once

#include "onnx/op.hpp"

namespace ringlet::onnx::network {

// The weight of an element at a distance, which is not negative.
Expr linear_weight(const Expr& distance);
Expr cubic_weight(const Expr& distance, double coefficient);

}  // namespace ringlet::onnx::network
