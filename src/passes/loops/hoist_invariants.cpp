// Moves work that is the same in every iteration to before its loop.
//
//   loop n (%h = %h0) {                  %w = map exp(%a)
//     %w = map exp(%a)           =>      loop n (%h = %h0) {
//     yield matmul %h, %w                  yield matmul %h, %w
//   }                                    }
//
// The loop may not run at all. So a node stays if it may fail, or if it may rely on a check in the
// body: one that came before it, and mentions one of its symbols. hoist_behind_test moves those.
#include <algorithm>

#include "passes/loops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

bool can_hoist(const Node& node, const Symbols& held) {
  if (!is_plain_computation(node) || node.traits().has(Traits::may_fail)) return false;
  // A position in a sequence relies on a check of its length, even if it is a constant.
  const auto is_outer_tensor = [&](const Value* value) {
    return value->type.is_plain() && &value->region() != &node.parent();
  };
  return std::ranges::all_of(node.operands(), is_outer_tensor) && !mentions(node, held);
}

void hoist_from(Node& loop) {
  Region& body = loop.region();
  // Symbols that have their values, or have been checked, only inside the body.
  Symbols held(body.binds.begin(), body.binds.end());
  for (Node* node : body.nodes()) {
    if (const auto* check = node->as<Check>()) {
      if (check->condition == 0) return;
      for (const Extent& symbol : symbols_in(check->condition)) held.insert(symbol);
    } else if (can_hoist(*node, held)) {
      node->move_to(loop.parent(), &loop);
    } else {
      held.insert(node->binds.begin(), node->binds.end());
    }
  }
}

}  // namespace

void hoist_invariants(Function& function) {
  for (Node* node : function.nodes()) {
    // Inner loops first, so that what leaves them can go on leaving.
    for (const auto& region : node->regions()) hoist_invariants(*region);
    if (node->is<Loop>()) hoist_from(*node);
  }
}

}  // namespace ringlet::passes
