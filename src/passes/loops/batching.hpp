// Computes a value of a loop's body for many iterations at once, along a new first axis.
#pragma once

#include <functional>
#include <unordered_map>

#include "passes/loops/loops.hpp"

namespace ringlet::passes {

// What may differ from one iteration to the next.
struct Variation {
  ir::Extent iteration;
  Symbols symbols;  // The iteration number is one.
  std::function<bool(const ir::Value*)> varies;
};

// Whether a Batch can compute the node, once it has the operands that vary. Such a node cannot
// fail. Either an operand varies, or the node is a source: it takes the iteration's own slice of an
// invariant tensor, or gives a number that changes by a fixed step.
bool can_batch(const ir::Node& node, const Variation& variation);

// Whether it multiplies by an invariant matrix, which a batch reads once rather than once a step.
bool shares_weights(const ir::Node& node, const Variation& variation);

// How many iterations in a row, from the current one, find this source's slice in range.
ir::Extent steps_in_range(const ir::Node& source, const Variation& variation);

class Batch {
 public:
  // Covers the iterations from `first` to `first + steps - 1`.
  Batch(ir::Builder& builder, const Variation& variation, ir::Extent first, ir::Extent steps);

  void define(const ir::Value* value, ir::Value* batched) { batched_[value] = batched; }
  // Builds what has not been defined or built yet, from nodes that can all be batched.
  ir::Value* of(const ir::Value* value);

 private:
  ir::Value* build(const ir::Node& node);
  ir::Value* slices(const ir::Node& source);
  ir::Value* numbers(const ir::Node& source);
  ir::Value* multiply(const ir::Node& node);
  ir::Values operands_of(const ir::Node& node);
  ir::Shape stepped(ir::Shape shape) const;

  ir::Builder& builder_;
  const Variation& variation_;
  ir::Extent first_, steps_;
  std::unordered_map<const ir::Value*, ir::Value*> batched_;
};

}  // namespace ringlet::passes
