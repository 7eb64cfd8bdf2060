// Builds `if` and `loop` nodes, and works out the types that cross their boundaries.
#pragma once

#include <functional>

#include "onnx/importer.hpp"

namespace ringlet::onnx {

// An arm builds one branch and returns its values. Either both arms give a value at a position, or
// neither does. An arm that throws a Failure becomes a check that it is not taken.
using Arm = std::function<Exprs()>;
Exprs build_if(ir::Builder& builder, const Extent& condition, const Arm& then_arm,
               const Arm& else_arm);

// The `if` that was built last, if one of the values is a result whose rank its branches know.
ir::Node* if_that_hides_a_rank(ir::Builder& builder, const Exprs& values);
// Reopens that `if`, and calls `rest` in each branch with the values as they are there.
Exprs extend_branches(ir::Builder& builder, ir::Node& node, const Exprs& values,
                      const std::function<Exprs(const Exprs&)>& rest);

struct Iteration {
  Exprs carried;
  Exprs rows;  // False for a row that nothing wants.
  Extent again = 1;
};

struct LoopPlan {
  Extent count;
  Exprs initial;
  // The declared type of each row, which is all that is known of a body that cannot run.
  std::vector<DeclaredType> rows;
  std::function<Iteration(const Extent& iteration, const Exprs& carried)> body;
};

// Builds the body until the carried types hold still. Returns the last carried values, and then the
// stacked rows.
Exprs build_loop(const Op& op, LoopPlan plan);

}  // namespace ringlet::onnx
