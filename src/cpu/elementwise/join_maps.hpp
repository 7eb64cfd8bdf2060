// Several maps of one shape as one kernel, which has a result for each.
#pragma once

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

constexpr std::string_view maps_kind = "maps";  // Of the fusion nodes that hold them.

void join_maps(ir::Function& function);  // The last pass, since others do not look into a fusion.

runtime::Kernel maps_kernel(const ir::Node& fusion);

}  // namespace ringlet::cpu
