// Some tools raise a model's opset and leave its nodes with attributes that only an older one had.
#pragma once

#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

// Turns each such attribute into the input that it became, or drops it if it says only what is now
// the rule. Returns how many there were. The graph's scopes are resolved, and stay so.
int64_t update_leftover_attributes(Graph& graph, Repairs& repairs);

}  // namespace ringlet::onnx
