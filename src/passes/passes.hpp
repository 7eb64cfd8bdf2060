// The target-neutral passes. Each has a file of the same name, which opens with an example.
#pragma once

#include "passes/pipeline.hpp"

namespace ringlet::passes {

// The stages from which a target writes its pipeline, in the order that they run. Before
// canonicalise() it widens 16-bit floats, and before fold_layers() it expands unclaimed composites.
void find_quantised_work(Pipeline& pipeline, DType activations = DType::u8);
void canonicalise(Pipeline& pipeline);  // Simplifies, chooses layouts and recognises norms.
void fold_layers(Pipeline& pipeline);   // Folds pads and batch norms into convolutions.
void move_work(Pipeline& pipeline);     // To where it costs least: out of loops, and into branches.
void fuse_elementwise(Pipeline& pipeline);

void simplify(ir::Function& function);
void simplify_formulas(ir::Function& function);
void fold_constants(ir::Function& function);
void cse(ir::Function& function);
void remove_dead_code(ir::Function& function);
void hoist_invariants(ir::Function& function);
void hoist_behind_test(ir::Function& function);
void unpack_sequences(ir::Function& function);
void stack_appends(ir::Function& function);
void find_counters(ir::Function& function);
void sink_scan_outputs(ir::Function& function);
void batch_steps(ir::Function& function);
void sink_transposes(ir::Function& function);
void recode_activations(ir::Function& function, DType dtype);
void keep_codes(ir::Function& function);
void quantise_products(ir::Function& function);
void fold_requantising(ir::Function& function);
void widen_floats(ir::Function& function);
void gather_first(ir::Function& function);
void merge_gathers(ir::Function& function);
void sink_into_branches(ir::Function& function);
void sink_scales(ir::Function& function);
void recognise_norms(ir::Function& function);
void recognise_attention(ir::Function& function);
void narrow_attention_reads(ir::Function& function);
void slice_first(ir::Function& function);
void take_roots(ir::Function& function);
void reorder_pools(ir::Function& function);
void fold_into_convs(ir::Function& function);
void split_convs(ir::Function& function);
void fuse_maps(ir::Function& function);
void fuse_maps_across_views(ir::Function& function);  // In fuse_maps.cpp.
void fuse_epilogues(ir::Function& function);
// For a target to run before it expands composites. It rewrites only the operands of the matmuls
// and gathers that are then claimed.
void recognise_dequantise(ir::Function& function,
                          const std::function<bool(const ir::Node&)>& is_claimed);
// For a target to run after that. It may pack each merged product as it is told of it, so that the
// joined copies of the weights are never all in memory.
void merge_products(ir::Function& function, const std::function<void(ir::Node&)>& on_merged);
// For a target to run after fuse_elementwise(). It makes only the map_reduce nodes that are
// claimed.
void fuse_reductions(ir::Function& function,
                     const std::function<bool(const ir::Node&)>& is_claimed);
// Likewise, for separable_resample nodes.
void fuse_resamples(ir::Function& function, const std::function<bool(const ir::Node&)>& is_claimed);
// In fold_constants.cpp, for a target whose kernels can run at load. It also folds larger products,
// and norms and resamples, so the target must have expanded those that it does not claim.
using RunKernel = std::function<Tensor(const ir::Op& op, const std::vector<Tensor>& operands)>;
void fold_with_kernels(ir::Function& function, const RunKernel& run_kernel);

}  // namespace ringlet::passes
