// Claims a few nodes for one kernel.
#pragma once

#include <span>
#include <string>

#include "ir/graph.hpp"

namespace ringlet::cpu {

inline bool is_fused(const ir::Node& node) {
  const ir::Node* owner = node.parent().owner();
  return owner != nullptr && owner->is<ir::Fusion>();
}

// The nodes are in running order. The fusion takes the last one's place, where all that they read
// has been computed, and gives the results of the last `results`. No other node uses the rest, or
// any of them before that place.
inline void fuse_nodes(std::span<ir::Node* const> nodes, std::string_view kind,
                       size_t results = 1) {
  ir::Node& last = *nodes.back();
  ir::Node& fusion = last.parent().insert(ir::Fusion{std::string(kind)}, {}, &last);
  ir::Region& region = fusion.add_region();
  for (ir::Node* node : nodes) {
    merge_origins(fusion.origins, node->origins);
    node->move_to(region);
  }
  ir::Values yielded;
  for (const ir::Node* node : nodes.last(results)) {
    const ir::Value* inner = yielded.emplace_back(node->result());
    ir::Value* outer = fusion.add_result(inner->type);
    for (const ir::Use& use : std::vector(inner->uses().begin(), inner->uses().end())) {
      if (&use.node->parent() != &region) use.node->set_operand(use.operand, outer);
    }
  }
  region.insert(ir::Yield{}, yielded).origins = last.origins;
}

}  // namespace ringlet::cpu
