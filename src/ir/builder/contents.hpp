// Computes small integer tensors as extents, so that Shape-Gather-Concat-Reshape chains vanish.
#pragma once

#include "ir/builder/builder.hpp"

namespace ringlet::ir {

// The elements of the node's one result, if they follow from contents_of() its operands. It may add
// a check that a product of sizes does not wrap.
std::optional<Extents> derive_contents(Builder& builder, const Node& node);

// Whether the extent could leave the range of int64, which the extent algebra assumes that none
// does.
bool may_wrap(const Extent& extent);

}  // namespace ringlet::ir
