// The definitions of the composite primitives. A target claims a composite or runs its expansion.
#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace ringlet::ir {

// Replaces each composite that is not claimed with the primitives that define it.
void expand_composites(Function& function, const std::function<bool(const Node&)>& is_claimed = {});

}  // namespace ringlet::ir
