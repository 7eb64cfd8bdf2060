#include "ir/composites.hpp"

#include "ir/expr.hpp"

namespace ringlet::ir {
namespace {

Expr expand(const Softmax& op, const Exprs& operands) {
  const Expr& x = operands[0];
  const Expr shifted = x - reduce(x, Combine::max, {op.axis});
  const Expr powers = exp(shifted);
  const Expr total = sum(powers, {op.axis});
  return op.log ? shifted - log(total) : powers / total;
}

Expr expand(const LayerNorm& op, const Exprs& operands) {
  const Expr x = op.centre ? operands[0] - mean(operands[0], {-1}) : operands[0];
  const Expr scale = reshape(operands[1], {x.extent(-1)});
  const Expr bias = reshape(operands[2], {x.extent(-1)});
  return x / sqrt(mean(x * x, {-1}) + op.epsilon) * scale + bias;
}

Expr expand(const Resample& op, const Exprs& operands) {
  const Expr& positions = operands[1];
  const Expr taps = gather(operands[0], op.axis, {positions});
  Shape along_axis = positions.shape();
  along_axis.resize(taps.rank() - op.axis, 1);
  return squeeze(sum(taps * reshape(operands[2], along_axis), {op.axis + 1}), {op.axis + 1});
}

// Narrow floats compute in f32, and round once at the end.
Expr widened(const Expr& x) {
  return is_float(x.dtype()) && bit_width(x.dtype()) < 32 ? cast(x, DType::f32) : x;
}

template <class Primitive>
void replace(Node& node, const Primitive& op) {
  if constexpr ((Primitive::traits.flags & Traits::composite) != 0) {
    Builder builder(node);
    Exprs operands;
    for (Value* operand : node.operands()) operands.push_back(widened({builder, operand}));
    node.result()->replace_uses_with(cast(expand(op, operands), node.result()->dtype()).value());
    node.erase();
  }
}

}  // namespace

void expand_composites(Function& function, const std::function<bool(const Node&)>& is_claimed) {
  walk(function, [&](Node& node) {
    if (!node.traits().has(Traits::composite) || (is_claimed && is_claimed(node))) return;
    std::visit([&](const auto& op) { replace(node, op); }, node.op);
  });
}

}  // namespace ringlet::ir
