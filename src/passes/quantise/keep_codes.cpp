// Moves 8-bit codes as they are, where a model dequantises them only to move them and quantise them
// again. A dequantisation sinks below views and gathers, and a quantisation rises above concats,
// pads and max pools. Where two meet that have one scale and zero point, both go.
//
//   %a = dequantise %x by 0.1                  %p = pool %x
//   %p = pool %a                        =>     %q = quantise (dequantise %z by 0.3) by 0.1
//   %b = dequantise %z by 0.3                  %y = concat %p, %q
//   %y = quantise (concat %p, %b) by 0.1
#include <algorithm>

#include "passes/passes.hpp"
#include "passes/quantise/codes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Longer runs of movements are rare, and following them from every quantisation would be quadratic.
constexpr int max_movements = 4;

bool is_max_pool(const Node& node) {
  const Pool* pool = node.as<Pool>();
  return pool != nullptr && pool->combine == Combine::max;
}

// The maximum of an empty window is minus infinity, for which no code stands.
bool has_no_empty_window(const Node& node) {
  const auto& [combine, kernel, window] = *node.as<Pool>();
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Extent& length = node.operand(0)->shape()[axis + 1];
    const Extent last = (window.output[axis] - 1) * window.strides[axis] - window.before[axis];
    const Extent holds =
        less(0, length) * less(last, length) * less(window.before[axis], kernel[axis]);
    if (window.dilations[axis] != 1 || holds != 1) return false;
  }
  return true;
}

// Whether each element of the result is one of the first operand's.
bool picks_elements(const Node& node) {
  if (is_max_pool(node)) return has_no_empty_window(node);
  const auto is_position = [](const Value* operand) { return is_integer(operand->dtype()); };
  return node.traits().has(Traits::view | Traits::copies) && !node.is<Broadcast>() &&
         std::all_of(node.operands().begin() + 1, node.operands().end(), is_position);
}

// Weights stay as they are, for the passes that recognise them.
void sink_dequantisation(Node& node) {
  const std::optional<Conversion> x = match_dequantise(node.operand(0));
  if (!x || constant_of(x->from) != nullptr) return;
  Builder builder = builder_before(node);
  Values operands = node.operands();
  operands[0] = x->from;
  const Expr moved(builder, builder.add(node.op, std::move(operands)));
  Value* result = x->by.dequantise(moved).value();
  replace_node(node, result, result->producer());
}

// Whether quantising the operands of the value's producer instead leads to a dequantisation.
bool is_moved_from_codes(const Value* value, int movements) {
  const Node* node = value->producer();
  if (node == nullptr || sole_user(value) == nullptr || movements == 0) return false;
  // Any other operand may hold a NaN, which wins a maximum and yet has an ordinary code.
  if (is_max_pool(*node)) return match_dequantise(node->operand(0)).has_value();
  if (!node->is<Concat>() && !node->is<Pad>() && !node->is<Transpose>() && !node->is<Reshape>()) {
    return false;
  }
  return std::ranges::any_of(node->operands(), [&](const Value* operand) {
    return match_dequantise(operand) || is_moved_from_codes(operand, movements - 1);
  });
}

Value* quantised_early(Builder& builder, Value* value, const Quantisation& by, int movements) {
  if (const auto x = match_dequantise(value); x && x->by == by) return x->from;
  if (!is_moved_from_codes(value, movements)) return by.quantise({builder, value}).value();
  const Node& node = *value->producer();
  Values operands = node.operands();
  for (Value*& operand : operands) operand = quantised_early(builder, operand, by, movements - 1);
  const Origins origins = std::exchange(builder.origins, node.origins);
  Value* moved = builder.add(node.op, std::move(operands));
  builder.origins = origins;
  return moved;
}

void raise_quantisation(Node& node, const Conversion& codes) {
  const std::optional<Conversion> x = match_dequantise(codes.from);
  if (x ? x->by != codes.by : !is_moved_from_codes(codes.from, max_movements)) return;
  Builder builder = builder_before(node);
  replace_node(node, quantised_early(builder, codes.from, codes.by, max_movements));
}

}  // namespace

void keep_codes(Function& function) {
  walk(function, [](Node& node) {
    if (node.operands().empty() || node.result_count() != 1) return;
    if (picks_elements(node)) return sink_dequantisation(node);
    if (const auto codes = match_quantise(node.result())) raise_quantisation(node, *codes);
  });
}

}  // namespace ringlet::passes
