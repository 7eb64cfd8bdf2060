// Builds `if` and `loop` nodes, and works out the types that cross their boundaries.
#pragma once

#include <functional>

#include "ir/builder/expr.hpp"

namespace ringlet::ir {

// A shape error on its way out to the nearest branch or body, which may never run.
struct Failure {
  std::string message;
  Origins origins;
};

// An arm builds one branch and returns its values. Either both arms give a value at a position, or
// neither does. An arm that throws a Failure becomes a check that it is not taken.
using Arm = std::function<Exprs()>;
Exprs build_if(Builder& builder, const Extent& condition, const Arm& then_arm, const Arm& else_arm);

// The `if` that was built last, if one of the values is a result whose rank its branches know.
Node* if_that_hides_a_rank(Builder& builder, const Exprs& values);
// Reopens that `if`, and calls `rest` in each branch with the values as they are there.
Exprs extend_branches(Builder& builder, Node& node, const Exprs& values,
                      const std::function<Exprs(const Exprs&)>& rest);

struct Iteration {
  Exprs carried;
  Exprs scan_outputs;  // This iteration's row of each. False for one that nothing wants.
  Extent continues = 1;
};

struct LoopPlan {
  Extent count;
  Exprs initial;
  // The declared type of each row of a scan output, which is all that is known of a body that
  // cannot run.
  std::vector<Type> scan_outputs;
  std::function<Iteration(const Extent& iteration, const Exprs& carried)> body;
};

// What earlier attempts to build one loop found out.
struct LoopHistory {
  int attempts = 0;
  std::vector<Type> carried;
};

// Builds the body until the carried types hold still. Returns the last carried values, and then the
// scan outputs.
Exprs build_loop(Builder& builder, LoopPlan plan, LoopHistory& history);

}  // namespace ringlet::ir
