#include "ir/builder/composites.hpp"

#include <limits>

#include "ir/builder/expr.hpp"
#include "ir/builder/interpolation.hpp"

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

Expr expand(const SeparableResample& op, const Exprs& operands) {
  const auto map = [](const Formula& formula, const Expr& x) {
    return formula.empty() ? x : make(Map{formula, x.shape()}, {x});
  };
  Expr y = map(op.before, operands[0]);
  for (size_t i = 0; i < op.axes.size(); ++i) {
    y = expand(Resample{op.axes[i]}, {y, operands[1 + 2 * i], operands[2 + 2 * i]});
  }
  return map(op.after, y);
}

Expr expand(const Interpolate& op, const Exprs& operands) {
  return interpolated(op, operands[0], std::span(operands).subspan(1));
}

// One step of Gaussian elimination with partial pivoting, on matrices [count, n, n]. Returns them,
// and the running products of their pivots [count, 1, 1].
Exprs eliminate_column(const Extent& i, const Exprs& carried) {
  Builder& builder = carried[0].builder();
  const Shape& shape = carried[0].shape();
  const Expr row = iota(builder, shape[1], 1, 3);
  const Expr candidates = select(row >= i, abs(slice(carried[0], 2, i, 1)), -1);
  const Expr chosen = make(ArgReduce{Combine::max, 1}, {candidates});
  const Expr order = select(equal(row, i), chosen, select(equal(row, chosen), i, row));
  const Expr swapped = gather(carried[0], 0, {iota(builder, shape[0], 0, 2), squeeze(order, {2})});

  const Expr pivot_row = slice(swapped, 1, i, 1);
  const Expr pivot = slice(pivot_row, 2, i, 1);
  const Expr multiples = select(equal(pivot, 0), 0, slice(swapped, 2, i, 1) / pivot);
  return {swapped - multiples * pivot_row, carried[1] * select(equal(chosen, i), pivot, -pivot)};
}

Expr expand(const Determinant& /*op*/, const Exprs& operands) {
  const Expr& x = operands[0];
  const Expr ones = full(x.builder(), x.dtype(), {x.extent(0), 1, 1}, 1);
  return reshape(repeat(x.builder(), x.extent(1), {x, ones}, eliminate_column)[1], {x.extent(0)});
}

Expr expand(const ArgPool& op, const Exprs& operands) {
  const Expr& x = operands[0];
  Builder& builder = x.builder();
  const Window& window = op.window;
  const int64_t rank = x.rank() - 1;
  // These two broadcast to [kernel..., output...].
  Expr flat = scalar(builder, DType::i64, 0);
  Expr is_inside = scalar(builder, DType::boolean, 1);
  Extent plane = 1;
  Dims tap_axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Extent& length = x.extent(1 + axis);
    const Expr tap = iota(builder, op.kernel[axis], axis, 2 * rank);
    const Expr place = iota(builder, window.output[axis], rank + axis, 2 * rank);
    const Expr position =
        tap * window.dilations[axis] + (place * window.strides[axis] - window.before[axis]);
    flat = flat * length + position;
    is_inside = is_inside & (position >= 0) & (position < length);
    plane = plane * length;
    tap_axes.push_back(1 + axis);
  }
  const Expr taps = gather(reshape(x, {x.extent(0), plane}), 1, {select(is_inside, flat, 0)});
  const Expr values = select(is_inside, taps, -std::numeric_limits<double>::infinity());
  const Expr is_best = equal(values, reduce(values, Combine::max, tap_axes)) | ~equal(taps, taps);
  const Expr candidates = select(is_inside & is_best, flat, plane);
  return squeeze(reduce(candidates, Combine::min, tap_axes), tap_axes);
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
  const DType dtype = operands[0].dtype();
  const auto of_rows = operands.end() - static_cast<ptrdiff_t>(op.row_operand_count());
  Exprs terms{make(MatMul{}, {operands[0], cast(operands[1], dtype)})};
  terms.insert(terms.end(), operands.begin() + 3, of_rows);
  const Shape shape = terms[0].shape();
  Expr scores = widened(op.scores.empty() ? terms[0] : make(Map{op.scores, shape}, terms));
  Expr values = cast(operands[2], dtype);
  if (op.is_bounded) {
    const Expr key = iota(scores.builder(), shape.back());
    const Expr is_seen = broadcast_to((of_rows[0] <= key) & (key < of_rows[1]), shape);
    scores = select(is_seen, scores, -std::numeric_limits<double>::infinity());
    values = select(move_axis(reduce(is_seen, Combine::max, {-2}), -1, -2), values, 0);
  }
  if (op.has_sinks) {
    Shape column = shape;
    column.back() = 1;
    scores = concat({scores, broadcast_to(widened(operands.back()), column)}, -1);
  }
  Expr weights = slice(expand(Softmax{scores.rank() - 1}, {scores}), -1, 0, shape.back());
  if (op.zero_nan) weights = select(equal(weights, weights), weights, 0);
  return make(MatMul{}, {cast(weights, dtype), values});
}

template <class Primitive>
void replace(Node& node, const Primitive& op) {
  if constexpr ((Primitive::traits.flags & Traits::composite) != 0) {
    // A formula names its operands' types.
    constexpr bool has_formula = std::same_as<Primitive, MapReduce> ||
                                 std::same_as<Primitive, SeparableResample> ||
                                 std::same_as<Primitive, Attention>;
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
