// The target-neutral passes. Each has a file of the same name, which opens with an example.
#pragma once

#include <vector>

#include "passes/pass.hpp"

namespace ringlet::passes {

// What every target runs first: it simplifies, chooses layouts and recognises composites.
std::vector<Pass> common_passes();
// What a target runs once it has expanded the composites that it does not claim.
std::vector<Pass> fusion_passes();

void simplify(ir::Function& function);
void simplify_formulas(ir::Function& function);
void fold_constants(ir::Function& function);
void merge_duplicates(ir::Function& function);
void remove_dead_code(ir::Function& function);
void hoist_invariants(ir::Function& function);
void hoist_behind_test(ir::Function& function);
void unpack_sequences(ir::Function& function);
void stack_appends(ir::Function& function);
void find_counters(ir::Function& function);
void sink_rows(ir::Function& function);
void batch_steps(ir::Function& function);
void sink_transposes(ir::Function& function);
void quantise_products(ir::Function& function);
void widen_floats(ir::Function& function);
void gather_first(ir::Function& function);
void sink_into_branches(ir::Function& function);
void sink_scales(ir::Function& function);
void recognise_norms(ir::Function& function);
void recognise_attention(ir::Function& function);
void reorder_pools(ir::Function& function);
void fold_into_convs(ir::Function& function);
void split_convs(ir::Function& function);
void fuse_maps(ir::Function& function);
void fuse_maps_across_views(ir::Function& function);  // In fuse_maps.cpp.
void fuse_epilogues(ir::Function& function);
// For a target to run after fusion_passes(). It makes only the map_reduce nodes that are claimed.
void fuse_reductions(ir::Function& function,
                     const std::function<bool(const ir::Node&)>& is_claimed);

}  // namespace ringlet::passes
