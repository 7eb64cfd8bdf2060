// Measures what inlining a model's functions would make, without making it.
#pragma once

#include "onnx/model.hpp"

namespace ringlet::onnx {

// Throws if the result would be past the limits. Takes time in proportion to the model as written.
void require_bounded_expansion(const Model& model);

}  // namespace ringlet::onnx
