// Checks the rules that every pass relies on.
#pragma once

#include "ir/graph.hpp"

namespace ringlet::ir {

// Throws unless every value and symbol is defined once and before its uses, every type follows its
// primitive's rule, every region ends in a yield that fits, and every node has an origin.
void verify(const Function& function);

}  // namespace ringlet::ir
