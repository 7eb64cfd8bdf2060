// Rewrites a model that Ringlet forgives as one that obeys the ONNX rules, and means the same.
#pragma once

#include "onnx/edit/changes.hpp"
#include "onnx/edit/facts.hpp"
#include "onnx/model.hpp"

namespace ringlet::onnx {

// Each takes a model whose scopes are resolved. Functions stay as they are, unless it is they that
// need the change: then all are inlined.

void bring_within_rules(Model& model, Changes& changes);

// Turns inputs into constants, and drops the branches that can then never run.
void pin_inputs(Model& model, const std::vector<Initializer>& values, Changes& changes);

// Declares no more of each value than the facts prove.
void correct_declared_types(Graph& graph, const Facts& facts, Changes& changes);

}  // namespace ringlet::onnx
