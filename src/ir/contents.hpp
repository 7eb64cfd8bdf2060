// Computes small integer tensors as extents, so that Shape-Gather-Concat-Reshape chains vanish.
#pragma once

#include "ir/builder.hpp"

namespace ringlet::ir {

// The elements of the node's one result, if they follow from contents_of() its operands.
std::optional<Extents> derive_contents(const Node& node, Evaluator evaluator);

}  // namespace ringlet::ir
