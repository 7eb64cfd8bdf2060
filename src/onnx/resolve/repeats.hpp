// Some converters write a constant again, under the same name, for each node that reads it.
#pragma once

#include "onnx/resolve/place.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

// Keeps the last of each name among one graph's initializers and then its Constant nodes, as ONNX
// Runtime does.
void drop_repeated_constants(Graph& graph, const Place& place, Repairs& repairs);

}  // namespace ringlet::onnx
