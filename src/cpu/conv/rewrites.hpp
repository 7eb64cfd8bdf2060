// Passes that give convolutions and pools the forms that the CPU's kernels are quickest on.
#pragma once

#include "ir/graph.hpp"

namespace ringlet::cpu {

void merge_phases(ir::Function& function);    // Before fusion.
void separate_pools(ir::Function& function);  // After find_planes.

}  // namespace ringlet::cpu
