// Has a reduction compute the map before it, so that the map's elements never reach memory.
//
//   %a = map mul(%x, %y)
//   %s = reduce %a  axes=[2]         =>      %s = map_reduce %x * %y  axes=[2]
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

void fuse_reductions(Function& function, const std::function<bool(const Node&)>& is_claimed) {
  walk(function, [&](Node& node) {
    if (!node.is<Reduce>()) return;
    const Value* terms = node.operand(0);
    const Map* map = terms->made_by<Map>();
    if (map == nullptr || sole_user(terms) != &node) return;

    const Node& producer = *terms->producer();
    Node& fused = Builder(node).insert(MapReduce{*map, *node.as<Reduce>()}, producer.operands());
    if (!is_claimed(fused)) return fused.erase();
    inherit_origins(fused, producer);
    replace_node(node, fused.result());
  });
}

}  // namespace ringlet::passes
