// Has a reduction compute the map before it, so that the map's elements never reach memory.
//
//   %a = map mul(%x, %y)
//   %s = reduce %a  axes=[2]         =>      %s = map_reduce %x * %y  axes=[2]
//
// A product with one column is such a sum too:
//
//   %a = map tanh(%x + %b)
//   %s = matmul %a, %v               =>      %s = map_reduce tanh(%x + %b) * %v'  axes=[1]
#include <algorithm>

#include "passes/formula_writer.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

using Claims = std::function<bool(const Node&)>;

// Null, and no change, if the target has no kernel for it.
Value* add_if_claimed(Node& node, const Node& map, MapReduce op, const Values& operands,
                      const Claims& is_claimed) {
  Builder builder(node);
  Node& fused = builder.insert(std::move(op), operands);
  inherit_origins(fused, map);
  if (is_claimed(fused)) return fused.result();
  erase_node(fused);
  return nullptr;
}

void fuse_into_reduce(Node& node, const Node& map, const Claims& is_claimed) {
  const MapReduce op{*map.as<Map>(), *node.as<Reduce>()};
  if (Value* total = add_if_claimed(node, map, op, map.operands(), is_claimed)) {
    replace_node(node, total);
  }
}

void fuse_into_column_product(Node& node, const Node& map, const Claims& is_claimed) {
  Value* column = node.operand(1);
  const DType dtype = column->dtype();
  if (column->rank() != 2 || column->shape()[1] != 1 || column == map.result()) return;
  // A product of narrower numbers keeps its sums wider than a map could.
  if (dtype != DType::f32 || column->made_by<Packed>() != nullptr) return;
  const Values& terms = node.operands();
  if (std::count(terms.begin() + 2, terms.end(), map.result()) > 0) return;

  Builder builder = builder_before(node);
  Value* weights = builder.add(Reshape{{column->shape()[0]}}, {column});
  FormulaWriter writer;
  writer.define(map.result(), writer.write(map.as<Map>()->formula, map.operands()));
  Formula times;
  times.append({ScalarOp::mul, dtype, {times.operand(0, dtype), times.operand(1, dtype)}});
  const int32_t term = writer.write(times, {map.result(), weights});
  if (!writer.fits()) return erase_unused({weights});

  const MapReduce op{{writer.ending_at(term), map.result()->shape()},
                     {Combine::add, {map.result()->rank() - 1}}};
  Value* total = add_if_claimed(node, map, op, writer.operands(), is_claimed);
  if (total == nullptr) return;
  if (const Formula& epilogue = node.as<MatMul>()->epilogue; !epilogue.empty()) {
    Values operands{total};
    operands.insert(operands.end(), terms.begin() + 2, terms.end());
    total = builder.add(Map{epilogue, node.result()->shape()}, operands);
  }
  replace_node(node, total);
}

}  // namespace

void fuse_reductions(Function& function, const Claims& is_claimed) {
  walk(function, [&](Node& node) {
    if (!node.is<Reduce>() && !node.is<MatMul>()) return;
    const Value* terms = node.operand(0);
    if (terms->made_by<Map>() == nullptr || sole_user(terms) != &node) return;
    const auto fuse = node.is<Reduce>() ? fuse_into_reduce : fuse_into_column_product;
    fuse(node, *terms->producer(), is_claimed);
  });
}

}  // namespace ringlet::passes
