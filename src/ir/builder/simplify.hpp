// Local simplification of one node, used as nodes are built and again between passes.
#pragma once

#include "ir/builder/builder.hpp"

namespace ringlet::ir {

// Returns a simpler value that equals the node's one result, or null if there is none. It drops
// views that change nothing, merges chains of views, takes views of constants, moves scalar
// constants into formulas, does integer arithmetic on extents, and evaluates small constants.
// New nodes go where the builder points, which must be just before or just after the node.
Value* simplify(Builder& builder, Node& node);

}  // namespace ringlet::ir
