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

// The nodes are in running order, and only the last one's result is used by any other. The fusion
// takes that one's place, where all that they read has been computed.
inline void fuse_nodes(std::span<ir::Node* const> nodes, std::string_view kind) {
  ir::Node& last = *nodes.back();
  ir::Node& fusion = last.parent().insert(ir::Fusion{std::string(kind)}, {}, &last);
  ir::Region& region = fusion.add_region();
  for (ir::Node* node : nodes) {
    merge_origins(fusion.origins, node->origins);
    node->move_to(region);
  }
  last.result()->replace_uses_with(fusion.add_result(last.result()->type));
  region.insert(ir::Yield{}, {last.result()}).origins = last.origins;
}

}  // namespace ringlet::cpu
