// Convolution, for the operators that are built on it.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// Reads Conv's attributes. Everything is in ONNX's layout. The bias may be left out.
Expr convolve(const Op& op, const Expr& input, const Expr& weights, const Expr& bias = {});

}  // namespace ringlet::onnx
