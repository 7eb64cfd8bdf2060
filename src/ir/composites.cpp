#include "ir/composites.hpp"

#include "ir/expr.hpp"

namespace ringlet::ir {
namespace {

// log(1 + x). The ratio undoes the rounding of the sum, which would otherwise lose a small x.
Expr log_one_plus(const Expr& x) {
  const Expr rounded = x + 1;
  return select(equal(rounded, 1), x, log(rounded) * (x / (rounded - 1)));
}

Expr expand(const Softmax& op, const Exprs& operands) {
  const Expr& x = operands[0];
  const Expr shifted = x - reduce(x, Combine::max, {op.axis});
  const Expr powers = exp(shifted);
  if (!op.log) return powers / sum(powers, {op.axis});
  // The largest element's power is 1. It stays out of the sum, where it would swamp the others.
  const Expr is_largest = equal(shifted, 0);
  const Expr ties = sum(cast(is_largest, x.dtype()), {op.axis}) - 1;
  return shifted - log_one_plus(sum(select(is_largest, 0, powers), {op.axis}) + ties);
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

// Each code in a byte of its own.
Expr unpack(const Dequantise& op, const Expr& bytes) {
  if (op.bits == 8) return bytes;
  const int64_t per_byte = 8 / op.bits;
  const Expr place = iota(bytes.builder(), per_byte);
  const Expr shift = cast((op.high_first ? per_byte - 1 - place : place) * op.bits, DType::u8);
  const Expr shifted = ir::apply(ScalarOp::shift_right, {unsqueeze(bytes, {2}), shift});
  return reshape(shifted & ((1 << op.bits) - 1), {bytes.extent(0), bytes.extent(1) * per_byte});
}

Expr expand(const Dequantise& op, const Exprs& operands) {
  const Expr codes = slice(unpack(op, operands[0]), 1, 0, op.columns);
  const Expr block = iota(codes.builder(), op.columns) / op.block;
  const auto by_column = [&](const Expr& x) {
    return reshape(gather(x, 1, {block}), codes.shape());
  };
  const Expr levels = gather(operands[3], 0, {cast(codes, DType::i32)});
  return (levels - by_column(operands[2])) * by_column(operands[1]);
}

// Narrow floats compute in f32, and round once at the end.
Expr widened(const Expr& x) {
  return is_float(x.dtype()) && bit_width(x.dtype()) < 32 ? cast(x, DType::f32) : x;
}

Expr expand(const MapReduce& op, const Exprs& operands) {
  return make(op.reduce, {make(op.map, operands)});
}

Expr expand(const Attention& op, const Exprs& operands) {
  Exprs terms{make(MatMul{}, {operands[0], operands[1]})};
  terms.insert(terms.end(), operands.begin() + 3, operands.end());
  const Expr scores = op.scores.empty() ? terms[0] : make(Map{op.scores, terms[0].shape()}, terms);
  Expr weights = expand(Softmax{scores.rank() - 1}, {widened(scores)});
  if (op.zero_nan) weights = select(equal(weights, weights), weights, 0);
  return make(MatMul{}, {cast(weights, scores.dtype()), operands[2]});
}

template <class Primitive>
void replace(Node& node, const Primitive& op) {
  if constexpr ((Primitive::traits.flags & Traits::composite) != 0) {
    // A formula names its operands' types.
    constexpr bool has_formula =
        std::same_as<Primitive, MapReduce> || std::same_as<Primitive, Attention>;
    Builder builder(node);
    Exprs operands;
    for (Value* value : node.operands()) {
      const Expr operand(builder, value);
      operands.push_back(has_formula ? operand : widened(operand));
    }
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
