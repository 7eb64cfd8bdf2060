// The order of the passes within each target-neutral stage.
#include "passes/passes.hpp"

namespace ringlet::passes {

void find_quantised_work(Pipeline& pipeline, DType activations) {
  pipeline.run("recode_activations", recode_activations, activations);
  pipeline.run("remove_dead_code", remove_dead_code);
  pipeline.run("keep_codes", keep_codes);
  // Before folding, which would dequantise small weights.
  pipeline.run("quantise_products", quantise_products);
}

void canonicalise(Pipeline& pipeline) {
  pipeline.run("fold_constants", fold_constants);
  pipeline.run("cse", cse);
  // Merged symbols prove checks and conditions, and inlined branches bring more to merge.
  pipeline.run("simplify", simplify);
  pipeline.run("simplify_formulas", simplify_formulas);
  pipeline.run("cse", cse);
  pipeline.run("remove_dead_code", remove_dead_code);
  // Before the passes that match shapes, which these let through sequences.
  pipeline.run("unpack_sequences", unpack_sequences);
  pipeline.run("stack_appends", stack_appends);
  pipeline.run("gather_first", gather_first);
  pipeline.run("slice_first", slice_first);
  pipeline.run("sink_scales", sink_scales);
  pipeline.run("sink_transposes", sink_transposes);
  // After layout, which makes a norm over channels one over the last axis.
  pipeline.run("recognise_norms", recognise_norms);
  pipeline.run("take_roots", take_roots);
}

void fold_layers(Pipeline& pipeline) {
  pipeline.run("remove_dead_code", remove_dead_code);
  pipeline.run("reorder_pools", reorder_pools);
  pipeline.run("fold_into_convs", fold_into_convs);
}

void move_work(Pipeline& pipeline) {
  pipeline.run("split_convs", split_convs);
  pipeline.run("merge_gathers", merge_gathers);
  // Before fusion, which would tie invariant work to work that varies.
  pipeline.run("hoist_invariants", hoist_invariants);
  pipeline.run("find_counters", find_counters);
  pipeline.run("sink_scan_outputs", sink_scan_outputs);
  pipeline.run("batch_steps", batch_steps);
  // Last of the passes on loops, since nothing sees through the `if` that it adds.
  pipeline.run("hoist_behind_test", hoist_behind_test);
  pipeline.run("cse", cse);
  // After hoisting, which takes nothing out of a branch.
  pipeline.run("sink_into_branches", sink_into_branches);
}

void fuse_elementwise(Pipeline& pipeline) {
  pipeline.run("fold_requantising", fold_requantising);
  // Each product takes its own bias before fusion can tie that to another product's work.
  pipeline.run("fuse_epilogues", fuse_epilogues);
  pipeline.run("fuse_maps", fuse_maps);
  pipeline.run("simplify_formulas", simplify_formulas);
  pipeline.run("fuse_epilogues", fuse_epilogues);
  // Last, since it takes a map away from the product before it.
  pipeline.run("fuse_maps_across_views", fuse_maps_across_views);
  pipeline.run("simplify", simplify);
  pipeline.run("remove_dead_code", remove_dead_code);
}

}  // namespace ringlet::passes
