// The memory that a function's constants lie in, which several of them may share.
#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "support/files.hpp"

namespace ringlet {

inline const char* end_of(const Bytes& bytes) { return bytes.view.data() + bytes.view.size(); }

// What the chosen tensors span, in the order that they are met, with overlaps joined.
std::vector<Bytes> constant_blocks(ir::Function& function, bool (*is_chosen)(const Tensor&));

// Copies each constant that has no owner, so that the function outlives whatever lent it.
void own_constants(ir::Function& function);

}  // namespace ringlet
