// Finds caches: values that grow by concatenation, from one iteration or one run to the next.
//
// A cache is laid out as rows, one for each position of the axes before the one that grows. Each
// row has room to spare, so that appending copies only what is new.
#pragma once

#include <unordered_map>

#include "ir/graph.hpp"

namespace ringlet::runtime {

// The axis on which each cache grows.
using Caches = std::unordered_map<const ir::Value*, int32_t>;

Caches find_caches(const ir::Function& function);

}  // namespace ringlet::runtime
