// Joins gathers on neighbouring axes, as a nearest resize has, so that nothing lies between them.
//
//   %a = gather %x, %rows  axis 2
//   %y = gather %a, %columns  axis 3      =>      %y = gather %x, %rows[:, None], %columns  axis 2
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

void merge_gathers(Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<Gather>() || node.operands().size() != 2 || node.operand(1)->rank() != 1) return;
    const Gather* first = node.operand(0)->made_by<Gather>();
    if (first == nullptr || sole_user(node.operand(0)) != &node) return;
    const Node& producer = *node.operand(0)->producer();
    // A packed table gives only whole rows.
    if (producer.operand(0)->made_by<Packed>() != nullptr) return;
    const int64_t axis = node.as<Gather>()->axis;
    const Shape& picks = producer.operand(1)->shape();
    const bool is_in_front = axis + 1 == first->axis;
    if (!is_in_front && axis != first->axis + std::ssize(picks)) return;

    const auto join = [&](Shape others, const Extent& own) {
      others.insert(is_in_front ? others.begin() : others.end(), own);
      return others;
    };
    const Extent& count = node.operand(1)->shape()[0];
    Builder builder = builder_before(node);
    const auto spread = [&](Value* index, const Shape& shape) {
      return builder.add(Broadcast{join(picks, count)}, {builder.add(Reshape{shape}, {index})});
    };
    Values operands = producer.operands();
    for (Value*& index : std::span(operands).subspan(1)) index = spread(index, join(picks, 1));
    operands.insert(is_in_front ? operands.begin() + 1 : operands.end(),
                    spread(node.operand(1), join(Shape(picks.size(), 1), count)));
    Node& merged = builder.insert(Gather{is_in_front ? axis : first->axis}, std::move(operands));
    inherit_origins(merged, producer);
    replace_node(node, merged.result());
  });
}

}  // namespace ringlet::passes
