// Computes a value of a loop's body for many iterations at once, along a new first axis.
#include "passes/loops/batching.hpp"

#include <algorithm>

#include "ir/builder/expr.hpp"
#include "passes/layout/axes.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A slice that moves along one axis: by any fixed stride if it is one wide, and else by its width.
struct MovingSlice {
  int64_t axis, stride;
};

std::optional<MovingSlice> match_moving_slice(const Slice& op, const Variation& variation) {
  std::optional<MovingSlice> found;
  for (int64_t axis = 0; axis < std::ssize(op.starts); ++axis) {
    if (mentions(op.steps[axis], variation.symbols)) return std::nullopt;
    if (!mentions(op.starts[axis], variation.symbols)) continue;
    const auto start = progression_of(op.starts[axis], variation.iteration);
    if (found || !start || mentions(start->first, variation.symbols)) return std::nullopt;
    const int64_t stride = start->stride.constant().value_or(0);
    if (stride == 0 || stride > longest_axis || stride < -longest_axis) return std::nullopt;
    if (op.shape[axis] != 1 && (op.shape[axis] != stride || op.steps[axis] != 1)) return {};
    found = {axis, stride};
  }
  return found;
}

bool is_batch_source(const Node& node, const Variation& variation) {
  if (const auto* slice = node.as<Slice>())
    return match_moving_slice(*slice, variation).has_value();
  const auto* scalars = node.as<FromScalars>();
  if (scalars == nullptr || scalars->values.size() != 1) return false;
  const auto number = progression_of(scalars->values[0], variation.iteration);
  return number && number->stride != 0 && !mentions(number->first, variation.symbols) &&
         !mentions(number->stride, variation.symbols);
}

bool has_steady_shape(const Value* value, const Variation& variation) {
  const auto varies = [&](const Extent& extent) { return mentions(extent, variation.symbols); };
  return value->type.is_plain() && std::ranges::none_of(value->shape(), varies);
}

// The attributes of a primitive that treats the new axis as one more that it leaves alone.
std::optional<Op> with_leading_axis(const Op& original, const Extent& steps) {
  Op op = original;
  const auto prepend = [](auto& items, const auto& item) { items.insert(items.begin(), item); };
  const auto shift = [](Dims& axes) { std::ranges::for_each(axes, [](int64_t& axis) { ++axis; }); };
  const auto adapt = [&]<class Primitive>(Primitive& each) {
    if constexpr (std::same_as<Primitive, Slice>) {
      prepend(each.starts, Extent(0));
      prepend(each.steps, Extent(1));
      prepend(each.shape, steps);
    } else if constexpr (std::same_as<Primitive, Map> || std::same_as<Primitive, Reshape> ||
                         std::same_as<Primitive, Broadcast>) {
      prepend(each.shape, steps);
    } else if constexpr (std::same_as<Primitive, Transpose>) {
      shift(each.permutation);
      prepend(each.permutation, int64_t{0});
    } else if constexpr (std::same_as<Primitive, Reduce>) {
      shift(each.axes);
    } else if constexpr (std::same_as<Primitive, Concat> || std::same_as<Primitive, Softmax> ||
                         std::same_as<Primitive, ArgReduce> ||
                         std::same_as<Primitive, Cumulative>) {
      ++each.axis;
    } else {
      return std::same_as<Primitive, MatMul> || std::same_as<Primitive, LayerNorm>;
    }
    return true;
  };
  return std::visit(adapt, op) ? std::optional(std::move(op)) : std::nullopt;
}

bool is_invariant_matrix(const Value* value, const Variation& variation) {
  return !variation.varies(value) && value->rank() == 2;
}

bool multiplies_columns(const Node& node, const Variation& variation) {
  return is_invariant_matrix(node.operand(0), variation) && node.operand(1)->shape().back() == 1 &&
         node.as<MatMul>()->epilogue.empty() && node.operand(0)->made_by<Packed>() == nullptr;
}

}  // namespace

bool can_batch(const Node& node, const Variation& variation) {
  const Values& operands = node.operands();
  if (node.result_count() != 1 || !node.binds.empty()) return false;
  const auto is_steady = [&](const Value* value) { return has_steady_shape(value, variation); };
  if (!is_steady(node.result()) || !std::ranges::all_of(operands, is_steady)) return false;
  if (std::ranges::none_of(operands, variation.varies)) return is_batch_source(node, variation);

  if (!with_leading_axis(node.op, 1) || mentions(node, variation.symbols)) return false;
  if (node.is<LayerNorm>()) return !variation.varies(operands[1]) && !variation.varies(operands[2]);
  return !node.is<MatMul>() || variation.varies(operands[0]) || variation.varies(operands[1]);
}

bool shares_weights(const Node& node, const Variation& variation) {
  return node.is<MatMul>() &&
         (is_invariant_matrix(node.operand(1), variation) || multiplies_columns(node, variation));
}

Extent steps_in_range(const Node& source, const Variation& variation) {
  const auto* slice = source.as<Slice>();
  const auto moving = slice != nullptr ? match_moving_slice(*slice, variation) : std::nullopt;
  if (!moving) return Range{}.high;
  const Extent& start = slice->starts[moving->axis];
  const Extent last_start = source.operand(0)->shape()[moving->axis] - slice->shape[moving->axis];
  return floor_div(moving->stride > 0 ? last_start - start : start, std::abs(moving->stride)) + 1;
}

Batch::Batch(Builder& builder, const Variation& variation, Extent first, Extent steps)
    : builder_(builder),
      variation_(variation),
      first_(std::move(first)),
      steps_(std::move(steps)) {}

Value* Batch::of(const Value* value) {
  if (const auto found = batched_.find(value); found != batched_.end()) return found->second;
  const Node& node = *value->producer();
  for (const Value* operand : node.operands()) {
    if (variation_.varies(operand)) of(operand);
  }
  builder_.origins = node.origins;
  return batched_[value] = builder_.add(Reshape{stepped(value->shape())}, {build(node)});
}

// The result has the right elements in the right order, but any shape.
Value* Batch::build(const Node& node) {
  if (node.is<FromScalars>()) return numbers(node);
  if (std::ranges::none_of(node.operands(), variation_.varies)) return slices(node);
  if (shares_weights(node, variation_) && node.operands().size() == 2) return multiply(node);
  return builder_.add(*with_leading_axis(node.op, steps_), operands_of(node));
}

Value* Batch::slices(const Node& source) {
  Slice op = *source.as<Slice>();
  const auto [axis, stride] = *match_moving_slice(op, variation_);
  Shape split = op.shape;
  split.insert(split.begin() + axis, steps_);
  op.starts[axis] = substitute(op.starts[axis], {{variation_.iteration, first_}});
  if (op.shape[axis] == 1) op.steps[axis] = stride;
  op.shape[axis] = op.shape[axis] * steps_;
  Value* all = builder_.add(Reshape{split}, {builder_.add(std::move(op), source.operands())});
  return move_axis({builder_, all}, axis, 0).value();
}

Value* Batch::numbers(const Node& source) {
  const auto& op = *source.as<FromScalars>();
  const auto [start, stride] = *progression_of(op.values[0], variation_.iteration);
  Expr all = iota(builder_, steps_);
  if (stride != 1) all = all * stride;
  if (const Extent offset = start + stride * first_; offset != 0) all = all + offset;
  return cast(all, op.dtype).value();
}

// All the steps' rows, or columns, become the rows of one matrix.
Value* Batch::multiply(const Node& node) {
  const bool has_rows = is_invariant_matrix(node.operand(1), variation_);
  Value* x = of(node.operand(has_rows ? 0 : 1));
  Value* weights = has_rows ? node.operand(1) : builder_.add(Transpose{{1, 0}}, {node.operand(0)});
  const auto leading = std::span(x->shape()).first(x->rank() - (has_rows ? 1 : 2));
  x = builder_.add(Reshape{{product(leading), x->shape()[leading.size()]}}, {x});
  return builder_.add(node.op, {x, weights});
}

// An operand that broadcasts first gains the result's rank, so that the new axes line up.
Values Batch::operands_of(const Node& node) {
  const bool broadcasts = node.is<Map>() || node.is<Broadcast>() || node.is<MatMul>();
  Values operands = node.operands();
  for (Value*& operand : operands) {
    const size_t rank = broadcasts ? node.result()->rank() : operand->rank();
    if (variation_.varies(operand)) {
      operand = builder_.add(Reshape{stepped(with_rank(operand->shape(), rank))}, {of(operand)});
    } else if (node.is<Concat>()) {
      operand = builder_.add(Broadcast{stepped(operand->shape())}, {operand});
    }
  }
  return operands;
}

Shape Batch::stepped(Shape shape) const {
  shape.insert(shape.begin(), steps_);
  return shape;
}

}  // namespace ringlet::passes
