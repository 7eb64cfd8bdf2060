// An operator that the caller computes. Its node becomes a `deferred`, which no pass folds, merges
// or hoists, and a `retype` of each result to what the shape rule says.
#pragma once

#include <functional>
#include <span>

#include "onnx/callbacks.hpp"
#include "onnx/import/op.hpp"
#include "onnx/import/shape_rule.hpp"

namespace ringlet::onnx {

struct Callback {
  // Takes a dense tensor in host memory for each input of the rule, with no element type if it is
  // left out, and the types that the rule gives. Any number of threads may call it at once.
  using Compute = std::function<std::vector<Tensor>(std::span<const Tensor> inputs,
                                                    std::span<const ir::Type> outputs)>;

  std::string domain, op_type;
  ShapeRule rule;
  std::function<Compute(const Node& node)> prepare;
};

// Null if none is the node's operator.
const Callback* find_callback(const Callbacks& callbacks, const Node& node);

Exprs import_callback(Op& op, const Callback& callback);
// Whether a deferred node's graph is the one node of a callback. Its operands are then that node's
// inputs, and its results the rule's outputs.
bool is_callback(const Graph& deferred);

}  // namespace ringlet::onnx
