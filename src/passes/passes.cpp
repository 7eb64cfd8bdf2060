// The order of the target-neutral passes.
#include "passes/passes.hpp"

namespace ringlet::passes {

std::vector<Pass> common_passes() {
  return {
      {"remove_dead_code", remove_dead_code},
      // Before folding, which would dequantise small weights.
      {"quantise_products", quantise_products},
      {"widen_floats", widen_floats},
      {"fold_constants", fold_constants},
      {"merge_duplicates", merge_duplicates},
      // Merged symbols prove checks and conditions, and inlined branches bring more to merge.
      {"simplify", simplify},
      {"simplify_formulas", simplify_formulas},
      {"merge_duplicates", merge_duplicates},
      {"remove_dead_code", remove_dead_code},
      // Before the passes that match shapes, which these let through sequences.
      {"unpack_sequences", unpack_sequences},
      {"stack_appends", stack_appends},
      {"gather_first", gather_first},
      {"sink_scales", sink_scales},
      {"sink_transposes", sink_transposes},
      // After layout, which makes a norm over channels one over the last axis.
      {"recognise_norms", recognise_norms},
      {"recognise_attention", recognise_attention},
  };
}

std::vector<Pass> fusion_passes() {
  return {
      {"remove_dead_code", remove_dead_code},
      {"reorder_pools", reorder_pools},
      {"fold_into_convs", fold_into_convs},
      {"split_convs", split_convs},
      // Before fusion, which would tie invariant work to work that varies.
      {"hoist_invariants", hoist_invariants},
      {"find_counters", find_counters},
      {"sink_rows", sink_rows},
      {"batch_steps", batch_steps},
      // Last of the passes on loops, since nothing sees through the `if` that it adds.
      {"hoist_behind_test", hoist_behind_test},
      {"merge_duplicates", merge_duplicates},
      // After hoisting, which takes nothing out of a branch.
      {"sink_into_branches", sink_into_branches},
      // Each product takes its own bias before fusion can tie that to another product's work.
      {"fuse_epilogues", fuse_epilogues},
      {"fuse_maps", fuse_maps},
      {"simplify_formulas", simplify_formulas},
      {"fuse_epilogues", fuse_epilogues},
      // Last, since it takes a map away from the product before it.
      {"fuse_maps_across_views", fuse_maps_across_views},
      {"simplify", simplify},
      {"remove_dead_code", remove_dead_code},
  };
}

}  // namespace ringlet::passes
