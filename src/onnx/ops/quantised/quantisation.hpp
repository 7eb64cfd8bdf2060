// The steps of linear quantisation that quantised operators share.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// A scale or zero point, which is one value or has one for each position on an axis of `x`, shaped
// to broadcast with `x`.
Expr per_axis(const Expr& parameter, const Expr& x, int64_t axis);

// Rounds `scaled`, adds the zero point if there is one, and saturates to an integer type.
Expr to_integer(const Expr& scaled, const Expr& zero_point, DType dtype);

}  // namespace ringlet::onnx
