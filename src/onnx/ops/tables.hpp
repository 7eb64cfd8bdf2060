// Lists in a node's attributes as constants, and searches of them.
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// Each is a vector, and is empty if the attribute is absent.
Tensor string_list(const Op& op, std::string_view name);
Tensor integer_list(const Op& op, std::string_view name);
Tensor real_list(const Op& op, std::string_view name);  // Of f32.
// Whichever of the two attributes has elements. One must.
Tensor strings_or_integers(const Op& op, std::string_view strings, std::string_view integers);

// Each element's first position among the keys, or else -1, which a gather takes for the last.
// Floats are compared by value, but a NaN equals any other.
Expr look_up(const Expr& x, const Tensor& keys);
Dims look_up(const Tensor& x, const Tensor& keys);

}  // namespace ringlet::onnx
