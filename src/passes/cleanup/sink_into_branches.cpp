// Moves work that only one branch needs into that branch.
//
//   %a = map exp(%x)                  %y = if c {
//   %y = if c {                         %a = map exp(%x)
//     yield matmul %a, %w       =>      yield matmul %a, %w
//   } else { ... }                    } else { ... }
//
// A node that may fail stays, and so does its error.
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// The region directly within `outer` that holds the node. Null if the node is in `outer` itself.
Region* region_below(const Region& outer, const Node& node) {
  Region* region = &node.parent();
  if (region == &outer) return nullptr;
  while (&region->owner()->parent() != &outer) region = &region->owner()->parent();
  return region;
}

Region* sole_using_branch(const Node& node) {
  Region* branch = nullptr;
  for (const Value* result : node.results()) {
    for (const Use& use : result->uses()) {
      Region* region = region_below(node.parent(), *use.node);
      if (region == nullptr || (branch != nullptr && region != branch)) return nullptr;
      branch = region;
    }
  }
  return branch != nullptr && branch->owner()->is<If>() ? branch : nullptr;
}

bool can_sink(const Node& node) {
  return is_plain_computation(node) && node.binds.empty() &&
         !node.traits().has(Traits::may_fail | Traits::constant);
}

}  // namespace

void sink_into_branches(Function& function) {
  // From the last node to the first, so that what feeds a node can follow it.
  const std::vector<Node*> nodes = function.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Region* branch = can_sink(**node) ? sole_using_branch(**node) : nullptr;
    if (branch != nullptr) (*node)->move_to(*branch, &*branch->begin());
  }
  for (Node& node : function) {
    for (const auto& region : node.regions()) sink_into_branches(*region);
  }
}

}  // namespace ringlet::passes
