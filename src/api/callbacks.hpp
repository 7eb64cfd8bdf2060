// Runs the node of a callback, and holds both its inputs and its results to its shape rule.
#pragma once

#include "onnx/callbacks.hpp"
#include "onnx/model.hpp"
#include "runtime/steps.hpp"

namespace ringlet {

runtime::DeferredRunner call_back(onnx::Node node, const onnx::Callbacks& registered);

}  // namespace ringlet
