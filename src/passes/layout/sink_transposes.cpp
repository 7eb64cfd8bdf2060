// Moves transposes down past the nodes that can work in any layout, until they meet and cancel.
// This is what keeps a chain of convolutions channels-last.
//
//   %a = transpose %x [0, 3, 1, 2]
//   %b = map max(%a, 0)                        %b = map max(%x, 0)
//   %c = concat %b, %a  axis 1          =>     %d = concat %b, %x  axis 3
//   %d = transpose %c [0, 2, 3, 1]
//
// A node takes the layout of its operands if they agree on one. If they do not, it takes the layout
// of an operand only when a later transpose asks for that.
#include <algorithm>
#include <unordered_map>

#include "passes/layout/axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A value as a transpose of `source`, both taken to have leading 1s up to some rank.
struct Layout {
  Value* source;
  Dims permutation;

  Layout(Value* value, size_t rank) : source(value), permutation(identity_permutation(rank)) {
    const auto* transpose = value->made_by<Transpose>();
    if (transpose == nullptr) return;
    source = value->producer()->operand(0);
    const int64_t added = static_cast<int64_t>(rank) - value->rank();
    for (int axis = 0; axis < value->rank(); ++axis) {
      permutation[added + axis] = added + transpose->permutation[axis];
    }
  }

  Shape source_shape() const { return with_rank(source->shape(), permutation.size()); }
  // Whether the source's elements are already in the order of the value transposed by `order`.
  bool is_in_order(const Dims& order) const {
    return keeps_order(source_shape(), permuted(permutation, order));
  }
};

// The value transposed, by as simple a view as will do. The value may have a lower rank.
Value* transposed(Builder& builder, Value* value, const Dims& order) {
  if (value->rank() == 0) return value;
  const Layout layout(value, order.size());
  const Dims permutation = permuted(layout.permutation, order);
  if (layout.is_in_order(order)) {
    return builder.add(Reshape{permuted(layout.source_shape(), permutation)}, {layout.source});
  }
  return builder.add(Transpose{permutation}, {with_rank(builder, layout.source, order.size())});
}

// How many of the node's first operands are laid out as its result is. Zero if it has one layout.
size_t laid_out_operands(const Node& node) {
  if (node.is<Map>() || node.is<Concat>()) return node.operands().size();
  const bool follows_first = node.is<Slice>() || node.is<Broadcast>() || node.is<Pad>() ||
                             node.is<Reduce>() || node.is<ArgReduce>() || node.is<Cumulative>() ||
                             node.is<Softmax>() || node.is<Resample>();
  return follows_first ? 1 : 0;
}

// The primitive that does the same work on operands that have been transposed by `order`.
Op reordered(Op op, const Dims& order) {
  const Dims position = inverse(order);
  for (const Field& field : fields_of(op)) {
    if (Extents* const* per_axis = std::get_if<Extents*>(&field.value)) {
      **per_axis = permuted(**per_axis, order);
    } else if (field.name == "axis") {
      int64_t& axis = *std::get<int64_t*>(field.value);
      axis = position[axis];
    } else if (field.name == "axes") {
      Dims& axes = *std::get<Dims*>(field.value);
      axes = permuted(position, axes);
      std::ranges::sort(axes);
    }
  }
  return op;
}

// For each node, the transpose that its result is headed for, if it reaches one.
using Demands = std::unordered_map<const Node*, Dims>;

Demands find_demands(Function& function) {
  std::vector<const Node*> nodes;
  walk(function, [&](Node& node) { nodes.push_back(&node); });
  Demands demands;
  std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node* node) {
    if (const auto* transpose = node->as<Transpose>()) {
      demands.insert_or_assign(node->operand(0)->producer(), transpose->permutation);
    } else if (const auto demand = demands.find(node); demand != demands.end()) {
      const Dims& order = demand->second;
      for (size_t index = 0; index < laid_out_operands(*node); ++index) {
        const Value* operand = node->operand(index);
        if (operand->rank() == order.size()) demands.emplace(operand->producer(), order);
      }
    }
  });
  return demands;
}

// A constant is transposed at load, and a repeated element lies in every order.
bool suits(Value* operand, const Dims& order) {
  if (operand->made_by<Broadcast>() != nullptr) operand = operand->producer()->operand(0);
  return constant_of(operand) != nullptr || Layout(operand, order.size()).is_in_order(order);
}

bool is_only_yielded(const Value* value) {
  const Node* user = sole_user(value);
  return user != nullptr && user->is<Yield>();
}

// The order in which the node should hold its axes, if that is not the present one.
std::optional<Dims> choose_order(const Node& node, const Demands& demands) {
  const std::span operands(node.operands().data(), laid_out_operands(node));
  if (operands.empty()) return std::nullopt;
  // These copy anyway, and so leave the result dense at no cost.
  if ((node.is<Concat>() || node.is<Pad>()) && is_only_yielded(node.result())) return std::nullopt;

  const Shape& shape = node.result()->shape();
  const auto demand = demands.find(&node);
  std::vector<Dims> tried;
  for (Value* operand : operands) {
    const Layout layout(operand, shape.size());
    if (keeps_order(layout.source_shape(), layout.permutation)) continue;
    Dims order = inverse(layout.permutation);
    if (std::ranges::count(tried, order) > 0) continue;
    if (const auto* softmax = node.as<Softmax>(); softmax && order.back() != softmax->axis) break;

    const auto is_suited = [&](Value* other) { return suits(other, order); };
    if (std::ranges::all_of(operands, is_suited)) return order;
    if (demand != demands.end() && layout.is_in_order(demand->second)) return demand->second;
    tried.push_back(std::move(order));
  }
  return std::nullopt;
}

// Replaces the node with a transpose of `computed`.
void replace_with_transpose(Builder& builder, Node& node, Value* computed, const Dims& order) {
  replace_node(node, transposed(builder, computed, order));
}

// Kernels read a constant many times, so it is worth laying out.
Value* lay_out_constant(Builder& builder, Value* value) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->is_dense() || std::ranges::count(tensor->strides, 0) > 0) {
    return value;
  }
  return builder.add(Const{tensor->dense()});
}

void sink_past(Node& node, const Dims& order) {
  Builder builder = builder_before(node);
  Values operands = node.operands();
  for (size_t index = 0; index < laid_out_operands(node); ++index) {
    operands[index] = lay_out_constant(builder, transposed(builder, operands[index], order));
  }
  Value* computed = builder.add(reordered(node.op, order), std::move(operands));
  replace_with_transpose(builder, node, computed, inverse(order));
}

// Lists the axes of a result in the order of their keys, which say where they lie in the source.
Dims sort_axes(const Dims& keys) {
  Dims order = identity_permutation(keys.size());
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return keys[axis]; });
  return order;
}

// Possible if each group of axes that the reshape merges or splits is together in the source.
void sink_past_reshape(Node& node) {
  const Shape& to = node.result()->shape();
  const Layout layout(node.operand(0), node.operand(0)->rank());
  const Shape& source = layout.source->shape();
  constexpr int64_t unplaced = -1;
  Dims keys(to.size(), unplaced);
  for (const AxisGroup& group : match_axes(node.operand(0)->shape(), to)) {
    if (group.from.empty()) return;
    const Dims positions = permuted(layout.permutation, group.from);
    if (!std::ranges::is_sorted(positions)) return;
    const auto spanned = std::count_if(&source[positions.front()], &source[positions.back()] + 1,
                                       [](const Extent& extent) { return extent != 1; });
    if (spanned != std::ssize(positions)) return;
    for (const int64_t axis : group.to) keys[axis] = positions.front();
  }
  // A new axis of extent 1 stays behind the axis before it.
  for (size_t axis = 1; axis < keys.size(); ++axis) {
    if (keys[axis] == unplaced) keys[axis] = keys[axis - 1];
  }

  const Dims order = sort_axes(keys);
  Builder builder = builder_before(node);
  Value* computed = builder.add(Reshape{permuted(to, order)}, {layout.source});
  replace_with_transpose(builder, node, computed, inverse(order));
}

// With one index, whose axes take the place of the indexed axis in either layout.
void sink_past_gather(Node& node) {
  if (node.operands().size() != 2 || is_only_yielded(node.result())) return;
  const int64_t axis = node.as<Gather>()->axis;
  const Layout layout(node.operand(0), node.operand(0)->rank());
  Dims keys = layout.permutation;
  const int64_t position = keys[axis];
  keys.insert(keys.erase(keys.begin() + axis), node.operand(1)->rank(), position);

  Builder builder = builder_before(node);
  Value* computed = builder.add(Gather{position}, {layout.source, node.operand(1)});
  replace_with_transpose(builder, node, computed, inverse(sort_axes(keys)));
}

void merge_transposes(Node& node) {
  const Dims& order = node.as<Transpose>()->permutation;
  Value* operand = node.operand(0);
  if (operand->made_by<Transpose>() == nullptr && !keeps_order(operand->shape(), order)) return;
  Builder builder = builder_before(node);
  replace_with_transpose(builder, node, operand, order);
}

}  // namespace

void sink_transposes(Function& function) {
  const Demands demands = find_demands(function);
  walk(function, [&](Node& node) {
    if (node.operands().empty()) return;
    const bool follows_transpose = node.operand(0)->made_by<Transpose>() != nullptr;
    if (node.is<Transpose>()) {
      merge_transposes(node);
    } else if (node.is<Reshape>() && follows_transpose) {
      sink_past_reshape(node);
    } else if (node.is<Gather>() && follows_transpose) {
      sink_past_gather(node);
    } else if (const std::optional<Dims> order = choose_order(node, demands)) {
      sink_past(node, *order);
    }
  });
}

}  // namespace ringlet::passes
