// Model-local functions.
#pragma once

#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

// Replaces every call by a copy of the function's nodes, and removes the functions. The copies have
// their opsets, and their values have names that occur nowhere else. The caller's own names are
// untouched, and still to be resolved.
void inline_functions(Model& model, Repairs& repairs);

}  // namespace ringlet::onnx
