// A merged decoder's branches must have the same outputs, so the branch that does not compute the
// encoder's cache returns a constant with no elements in its place. That placeholder stands for "no
// change", whereas an output that is computed and happens to be empty is a value like any other.
#pragma once

#include <vector>

#include "onnx/model.hpp"

namespace ringlet::onnx {

// Adds outputs to a resolved graph: flags, each an int64 that is 1 if a run took a branch that
// returns a placeholder. Gives the position of its flag for each of the outputs that the graph had,
// or -1 if it is never a placeholder.
Dims flag_placeholders(Graph& graph);

}  // namespace ringlet::onnx
