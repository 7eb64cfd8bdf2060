// Has attention give its result in the order that a transpose wants, so that merging the heads
// copies nothing. The kernel takes its rows along any axis that the keys do not vary on.
//
//   %a = attention %q, %k, %v  : [h, m, e]          %a = attention %q', %k', %v'  : [m, h, 1, e]
//   %y = transpose %a          : [m, h, e]    =>    %y = reshape %a               : [m, h, e]
#include "cpu/attention/orient_attention.hpp"

#include <algorithm>

#include "passes/layout/axes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// The axes of `from` in the order that a reshape to `to` and then a transpose leave them, with
// those of extent 1 first. Empty if the reshape splits an axis.
Dims order_after(const ir::Shape& from, const ir::Shape& to, const Dims& permutation) {
  std::vector<Dims> sources(to.size());
  for (const passes::AxisGroup& group : passes::match_axes(from, to)) {
    if (group.to.size() != 1) return {};
    sources[group.to[0]] = group.from;
  }
  Dims order;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1) order.push_back(axis);
  }
  for (const int64_t axis : permutation) {
    order.insert(order.end(), sources[axis].begin(), sources[axis].end());
  }
  return order;
}

void orient(ir::Node& attention) {
  ir::Node* user = passes::sole_user(attention.result());
  if (user != nullptr && user->is<ir::Reshape>()) user = passes::sole_user(user->result());
  if (user == nullptr || !user->is<ir::Transpose>()) return;
  const ir::Shape& shape = attention.result()->shape();
  const int64_t rank = std::ssize(shape);
  const Dims order =
      order_after(shape, user->operand(0)->shape(), user->as<ir::Transpose>()->permutation);
  if (std::ssize(order) != rank || order.back() != rank - 1 || passes::keeps_order(shape, order)) {
    return;
  }

  // Each operand gets a new axis 0, of extent 1. For keys and values that stands for the queries'
  // axis, and for the others it is the new axis of rows.
  ir::Builder builder = passes::builder_before(attention);
  ir::Values operands = attention.operands();
  for (size_t i = 0; i < operands.size(); ++i) {
    Dims permutation;
    for (const int64_t axis : order) permutation.push_back(axis + 1);
    permutation.insert(permutation.end() - 1, 0);
    if (i == 1 || i == 2)
      std::swap(*std::ranges::find(permutation, rank - 1), permutation.end()[-2]);
    const ir::Broadcast lift{passes::with_rank(operands[i]->shape(), rank + 1)};
    operands[i] = builder.add(ir::Transpose{permutation}, {builder.add(lift, {operands[i]})});
  }
  ir::Value* result = builder.add(attention.op, std::move(operands));
  passes::replace_node(*user, builder.add(ir::Reshape{user->result()->shape()}, {result}));
}

}  // namespace

void orient_attention(ir::Function& function) {
  std::vector<ir::Node*> nodes;
  walk(function, [&](ir::Node& node) {
    if (node.is<ir::Attention>()) nodes.push_back(&node);
  });
  for (ir::Node* node : nodes) orient(*node);
}

}  // namespace ringlet::cpu
