// The families that array_operators() joins.
#pragma once

#include <span>

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

std::span<const Operator> activation_operators();
std::span<const Operator> algebra_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> block_format_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> quantisation_operators();
std::span<const Operator> quantised_layer_operators();
std::span<const Operator> quantised_product_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> search_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slicing_operators();
std::span<const Operator> text_operators();

// Converts to any type. With `saturate`, a value beyond an 8-bit float's range becomes its limit.
Expr convert(const Expr& x, DType dtype, bool saturate);

// The i64 positions of a vector's true elements.
Expr true_positions(const Expr& mask);

}  // namespace ringlet::onnx
