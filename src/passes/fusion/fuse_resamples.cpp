// Joins resamples on different axes, with the cast before them and the map after them, so that an
// image is resized a few lines at a time.
//
//   %a = map cast<f32>(%x)
//   %b = resample %a, %i, %v  axis 2            %y = separable_resample %x, %i, %v, %j, %w
//   %c = resample %b, %j, %w  axis 3     =>          axes=[2, 3] before={cast<f32>($0)}
//   %y = map cast<u8>(%c)                            after={cast<u8>($0)}
#include <map>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

bool maps_one_operand(const Node* node) {
  return node != nullptr && node->is<Map>() && node->operands().size() == 1 &&
         node->operand(0)->shape() == node->result()->shape();
}

// A line may be computed for each result that it adds to, so only this is cheap enough.
bool is_lone_cast(const Node* node) {
  if (!maps_one_operand(node) || sole_user(node->result()) == nullptr) return false;
  const auto& code = node->as<Map>()->formula.code;
  return code.size() == 2 && code[1].op == ScalarOp::cast;
}

// Fuses the resamples that end at `last`.
void fuse_ending_at(Node& last, const std::function<bool(const Node&)>& is_claimed) {
  SeparableResample op;
  std::vector<const Node*> replaced;
  Value* x = last.result();
  if (last.is<Map>()) {
    op.after = last.as<Map>()->formula;
    x = replaced.emplace_back(&last)->operand(0);
  }
  std::map<int64_t, const Node*> by_axis;
  while (x->made_by<Resample>() != nullptr && (replaced.empty() || sole_user(x) != nullptr) &&
         by_axis.emplace(x->made_by<Resample>()->axis, x->producer()).second) {
    x = replaced.emplace_back(x->producer())->operand(0);
  }
  if (by_axis.empty()) return;
  if (is_lone_cast(x->producer())) {
    op.before = x->made_by<Map>()->formula;
    x = replaced.emplace_back(x->producer())->operand(0);
  }
  if (replaced.size() == 1) return;

  Values operands{x};
  for (const auto& [axis, resample] : by_axis) {
    op.axes.push_back(axis);
    operands.insert(operands.end(), {resample->operand(1), resample->operand(2)});
  }
  Node& fused = Builder(last).insert(std::move(op), std::move(operands));
  if (!is_claimed(fused)) return fused.erase();
  for (const Node* node : replaced) inherit_origins(fused, *node);
  replace_node(last, fused.result());
}

}  // namespace

void fuse_resamples(Function& function, const std::function<bool(const Node&)>& is_claimed) {
  walk(function, [&](Node& node) {
    if (maps_one_operand(&node)) return fuse_ending_at(node, is_claimed);
    if (!node.is<Resample>()) return;
    const Node* user = sole_user(node.result());
    const bool goes_on = user != nullptr && (user->is<Resample>() || maps_one_operand(user));
    if (!goes_on) fuse_ending_at(node, is_claimed);
  });
}

}  // namespace ringlet::passes
