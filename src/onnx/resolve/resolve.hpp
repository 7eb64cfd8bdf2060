// Brings a model into the simple form that the importer reads.
#pragma once

#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::onnx {

// Resolves names by lexical scope, and refuses undefined names, repeated definitions and cycles.
// Afterwards:
//  - calls of local functions are inlined, and no functions remain;
//  - every value in the model has its own name, and the main graph's values keep theirs;
//  - each graph's nodes are sorted, counting captures as edges, and keep their order if they were;
//  - no node has an attribute that is left over from an older opset;
//  - each node has its `opset` and `captures`, and a `name` (else its first output's old one).
// A body's output may name an outer value, and is then among the captures.
void resolve(Model& model, Repairs& repairs);

}  // namespace ringlet::onnx
