// A decoder that gives logits for every position of a prompt wastes much of its time on them, since
// generating needs only the last.
#pragma once

#include "onnx/model.hpp"

namespace ringlet::onnx {

// Has a resolved graph's output "logits" keep just its last position, as [batch, 1, words]. False
// if there is no such output with three axes.
bool keep_last_logits(Graph& graph);

}  // namespace ringlet::onnx
