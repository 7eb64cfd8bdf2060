// The steps of linear quantisation that quantised operators share.
#pragma once

#include "onnx/op.hpp"

namespace ringlet::onnx {

// A scale or zero point, which is one value or has one for each position on an axis of `x`, shaped
// to broadcast with `x`.
Expr per_axis(const Expr& parameter, const Expr& x, int64_t axis);

// Rounds `scaled`, adds the zero point if there is one, and saturates to an integer type.
Expr to_integer(const Expr& scaled, const Expr& zero_point, DType dtype);

// The u8 codes, the scale and the zero point that span the values of `x`, and 0.
Exprs quantise_dynamically(const Expr& x);

// Quantises the f32 matrix `x` in that way and multiplies it by 8-bit weights, giving f32. The
// weights' scale and optional zero point are one value each, or one for each column.
Expr dynamic_quantised_product(const Expr& x, const Expr& weights, const Expr& scale,
                               const Expr& zero_point);

}  // namespace ringlet::onnx
