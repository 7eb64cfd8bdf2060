// Lexical scoping: which definition each name in a graph and its bodies refers to.
#pragma once

#include <span>

#include "onnx/model.hpp"
#include "onnx/resolve/place.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

// Does all that resolve() does but inline functions, for a graph that captures nothing. A node that
// has no opset yet takes it from the last of `opsets` that has its domain. `call` is given if the
// graph is a function's body.
void resolve_scopes(Graph& graph, std::span<const Opset> opsets, Repairs& repairs,
                    const Place* call = nullptr);

}  // namespace ringlet::onnx
