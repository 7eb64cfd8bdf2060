// The target-neutral passes. Each has a file of the same name, which opens with an example.
#pragma once

#include <vector>

#include "passes/pass.hpp"

namespace ringlet::passes {

// What every target runs first: simplification, folding, merging and dead code.
std::vector<Pass> common_passes();

void simplify(ir::Function& function);
void fold_constants(ir::Function& function);
void merge_duplicates(ir::Function& function);
void remove_dead_code(ir::Function& function);
void sink_transposes(ir::Function& function);
void fuse_maps(ir::Function& function);
void fuse_epilogues(ir::Function& function);

}  // namespace ringlet::passes
