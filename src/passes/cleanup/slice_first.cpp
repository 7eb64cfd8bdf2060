// Picks rows before a matmul rather than after it, so that the other rows are never computed. A
// decoder's last logits are so.
//
//   %p = matmul %x, %w                      %r = slice %x
//   %s = map tanh(%p)                =>     %p = matmul %r, %w
//   %y = slice %s                           %y = map tanh(%p)
#include <algorithm>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A bias, a soft cap and the casts around them take fewer than half as many maps.
constexpr int max_maps_after_matmul = 16;

bool picks_only_rows(const Slice& op, const Shape& whole) {
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const bool is_whole =
        op.starts[axis] == 0 && op.steps[axis] == 1 && op.shape[axis] == whole[axis];
    if (!is_whole && axis + 2 != whole.size()) return false;
  }
  return whole.size() >= 2;
}

// Appends the values that lead from a matmul to this one, and to nothing else.
bool find_matmul_path(Value* value, Values& path, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || sole_user(value) == nullptr || --budget < 0) return false;
  const auto leads_here = [&](Value* operand) {
    return operand->shape() == value->shape() && find_matmul_path(operand, path, budget);
  };
  const auto* product = node->as<MatMul>();
  const bool is_found = node->is<Map>() ? std::ranges::any_of(node->operands(), leads_here)
                                        : product != nullptr && product->epilogue.empty();
  if (is_found) path.push_back(value);
  return is_found;
}

void slice_before_matmul(Node& node, const Slice& op, const Values& path) {
  Builder builder = builder_before(node);
  const Shape& whole = node.operand(0)->shape();
  const size_t axis = whole.size() - 2;
  const auto rows_of = [&](Value* value) {
    Shape shape = value->shape();
    if (shape.size() < 2 || (shape.end()[-2] == 1 && whole[axis] != 1)) return value;
    shape.end()[-2] = whole[axis];
    const Expr all(builder, builder.add(Broadcast{shape}, {value}));
    return slice(all, -2, op.starts[axis], op.shape[axis], op.steps[axis]).value();
  };
  const Node& product = *path[0]->producer();
  builder.origins = product.origins;
  Value* result = builder.add(product.op, {rows_of(product.operand(0)), product.operand(1)});
  for (size_t step = 1; step < path.size(); ++step) {
    const Node& map = *path[step]->producer();
    Values operands = map.operands();
    for (Value*& operand : operands)
      operand = operand == path[step - 1] ? result : rows_of(operand);
    builder.origins = map.origins;
    result = builder.add(Map{map.as<Map>()->formula, op.shape}, std::move(operands));
  }
  replace_node(node, result);
}

}  // namespace

void slice_first(Function& function) {
  walk(function, [](Node& node) {
    const auto* op = node.as<Slice>();
    if (op == nullptr || !picks_only_rows(*op, node.operand(0)->shape())) return;
    Values path;
    int budget = max_maps_after_matmul;
    if (find_matmul_path(node.operand(0), path, budget)) slice_before_matmul(node, *op, path);
  });
}

}  // namespace ringlet::passes
