// Picks rows of a constant table before converting them, so that the table is never converted.
//
//   %t = map cast<f32>(%codes) * %scales            %c = gather %codes, %i
//   %y = gather %t, %i                        =>    %s = gather %scales, %i
//                                                   %y = map cast<f32>(%c) * %s
#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Dequantising in blocks, with packed zero points, takes about half as many nodes.
constexpr int max_conversion_steps = 32;

// Whether the operand has a row for each row of the value that it is broadcast to.
bool has_own_rows(const Value* operand, const Value* value) {
  return operand->rank() == value->rank() && operand->shape()[0] == value->shape()[0];
}

// Whether each row of the value is made from the same row of its operands, in the same way.
bool works_by_rows(const Value* value) {
  const Node& node = *value->producer();
  if (node.is<Map>()) return true;
  if (!node.traits().has(Traits::view)) return false;
  const Value* operand = node.operand(0);
  if (operand->rank() == 0 || operand->shape()[0] != value->shape()[0]) return false;
  if (const auto* transpose = node.as<Transpose>()) return transpose->permutation[0] == 0;
  if (const auto* slice = node.as<Slice>()) return slice->steps[0] == 1;
  return node.is<Reshape>() || has_own_rows(operand, value);
}

bool is_converted_constant(const Value* value, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || --budget < 0 || !constants(value->shape())) return false;
  if (node->is<Const>()) return true;
  if (!node->is<Map>() && !node->traits().has(Traits::view)) return false;
  return std::ranges::all_of(node->operands(), [&](const Value* operand) {
    return is_converted_constant(operand, budget);
  });
}

Value* gather_rows(Builder& builder, Value* table, Value* indices) {
  if (!works_by_rows(table)) return builder.add(Gather{0}, {table, indices});
  const Node& node = *table->producer();
  Values operands = node.operands();
  bool has_gathered = false;
  for (Value*& operand : operands) {
    if (node.is<Map>() && !has_own_rows(operand, table)) continue;
    operand = gather_rows(builder, operand, indices);
    has_gathered = true;
  }
  // Something must check the indices.
  if (!has_gathered) return builder.add(Gather{0}, {table, indices});
  Op op = node.op;
  for (const Field& field : fields_of(op)) {
    if (field.name == "shape") std::get<Extents*>(field.value)->front() = indices->shape()[0];
  }
  return builder.add(std::move(op), std::move(operands));
}

}  // namespace

void gather_first(Function& function) {
  walk(function, [](Node& node) {
    const auto* gather = node.as<Gather>();
    if (gather == nullptr || gather->axis != 0 || node.operands().size() != 2) return;
    Value* table = node.operand(0);
    int budget = max_conversion_steps;
    if (!is_converted_constant(table, budget) || !works_by_rows(table)) return;
    Builder builder = builder_before(node);
    Value* indices = builder.add(Reshape{{product(node.operand(1)->shape())}}, {node.operand(1)});
    Value* rows = gather_rows(builder, table, indices);
    replace_node(node, builder.add(Reshape{node.result()->shape()}, {rows}));
  });
}

}  // namespace ringlet::passes
