// The functions of expr.hpp that work on axes: views, movement, reductions and products.
#include <algorithm>
#include <numeric>

#include "ir/builder/expr.hpp"

namespace ringlet::ir {
namespace {

Dims sorted_axes(const Dims& axes, int64_t rank) {
  Dims sorted;
  for (const int64_t axis : axes) sorted.push_back(normalise_axis(axis, rank));
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) {
    fail_shape("the axes {} repeat", ringlet::to_string(axes));
  }
  return sorted;
}

// For a shape that is known to have the right size.
Expr view_as(const Expr& x, Shape shape) { return make(Reshape{std::move(shape)}, {x}); }

void require_natural(Builder& builder, const Shape& shape) {
  for (const Extent& extent : shape) {
    builder.require(less_equal(0, extent), "the shape ", shape, " has a negative extent");
  }
}

// A product that wraps could match the size by chance. Extents that x has itself are harmless.
void require_no_overflow(const Expr& x, const Shape& shape) {
  const auto is_new = [&](const Extent& extent) {
    return extent.range().high > 1 << 16 && std::ranges::count(x.shape(), extent) == 0;
  };
  if (std::ranges::count_if(shape, is_new) < 2) return;
  Extent so_far = 1;
  for (const Extent& extent : shape) {
    const Extent factor = max(extent, 1);
    if ((so_far * factor).range().high == Range{}.high) {
      x.builder().require(less_equal(so_far, floor_div(Range{}.high, factor)), "cannot reshape ",
                          x.shape(), " to ", shape);
    }
    so_far = so_far * factor;
  }
}

// The indices, broadcast to one shape.
Exprs broadcast_together(const Exprs& indices) {
  Shape shape = indices.front().shape();
  for (const Expr& index : indices) shape = broadcast_shapes(index.builder(), shape, index.shape());
  Exprs result;
  for (const Expr& index : indices) result.push_back(make(Broadcast{shape}, {index}));
  return result;
}

}  // namespace

Expr reshape(const Expr& x, Shape shape) {
  if (shape == x.shape()) return x;
  const auto is_old = [&](const Extent& extent) {
    return extent.range().low >= 0 || std::ranges::find(x.shape(), extent) != x.shape().end();
  };
  if (!std::ranges::all_of(shape, is_old)) require_natural(x.builder(), shape);
  require_no_overflow(x, shape);
  x.builder().require(equal(x.size(), product(shape)), "cannot reshape ", x.shape(), " to ", shape);
  return view_as(x, std::move(shape));
}

Expr transpose(const Expr& x, Dims permutation) {
  for (int64_t& axis : permutation) axis = x.axis(axis);
  return make(Transpose{std::move(permutation)}, {x});
}

Expr move_axis(const Expr& x, int64_t from, int64_t to) {
  Dims permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + x.axis(from));
  permutation.insert(permutation.begin() + x.axis(to), x.axis(from));
  return transpose(x, std::move(permutation));
}

Expr broadcast_to(const Expr& x, Shape shape) {
  if (shape == x.shape()) return x;
  Builder& builder = x.builder();
  builder.require(std::ssize(shape) >= x.rank(), "cannot broadcast ", x.shape(), " to ", shape);
  require_natural(builder, shape);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Extent& from = x.extent(axis);
    const Extent& to = shape[shape.size() - x.rank() + axis];
    builder.require(either(equal(from, to), equal(from, 1)), "cannot broadcast ", x.shape(), " to ",
                    shape);
  }
  return make(Broadcast{std::move(shape)}, {x});
}

Expr unsqueeze(const Expr& x, const Dims& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : sorted_axes(axes, x.rank() + std::ssize(axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return view_as(x, std::move(shape));
}

Expr squeeze(const Expr& x, const Dims& axes) {
  Shape shape = x.shape();
  int64_t dropped = 0;
  for (const int64_t axis : sorted_axes(axes, x.rank())) {
    x.builder().require(equal(x.extent(axis), 1), "cannot squeeze axis ", axis, " of ", x.shape());
    shape.erase(shape.begin() + axis - dropped++);
  }
  return view_as(x, std::move(shape));
}

Expr slice(const Expr& x, int64_t axis, const Extent& start, const Extent& count,
           const Extent& step) {
  axis = x.axis(axis);
  Slice op{Extents(x.rank(), 0), Extents(x.rank(), 1), x.shape()};
  op.starts[axis] = start;
  op.steps[axis] = count == 1 ? 1 : step;
  op.shape[axis] = count;
  return make(std::move(op), {x});
}

Expr index(const Expr& x, int64_t axis, const Extent& position) {
  return squeeze(slice(x, axis, position, 1), {axis});
}

Expr reverse(const Expr& x, int64_t axis) {
  return slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
}

// A reshape that respells just one axis keeps any layout, so a second axis waits for the next
// value, unless it is growing fast.
Expr abbreviated(const Expr& x) {
  if (!x.type().is_plain()) return x;
  Shape shape = x.shape();
  size_t limit = max_unabbreviated_symbols;  // An extent with fewer factors cannot be large.
  for (Extent& extent : shape) {
    if (!has_more_factors(extent, limit)) continue;
    x.builder().assume(less_equal(0, extent));
    extent = x.builder().abbreviate(extent);
    if (extent.is_symbol()) limit = 2 * max_unabbreviated_factors;
  }
  return shape == x.shape() ? x : view_as(x, std::move(shape));
}

Expr concat(const Exprs& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::invalid_model, "there is nothing to concatenate");
  const Expr& first = parts.front();
  axis = first.axis(axis);
  for (const Expr& part : parts) {
    const auto require = [&](const Extent& condition) {
      first.builder().require(condition, "cannot concatenate ", first.shape(), " and ",
                              part.shape(), " on axis ", axis);
    };
    require(part.rank() == first.rank());
    for (int64_t other = 0; other < first.rank(); ++other) {
      if (other != axis) require(equal(first.extent(other), part.extent(other)));
    }
  }
  return make(Concat{axis}, parts);
}

Expr stack(const Exprs& parts, int64_t axis) {
  Exprs lifted;
  for (const Expr& part : parts) lifted.push_back(unsqueeze(part, {axis}));
  return concat(lifted, axis);
}

Expr pad(const Expr& x, const Extents& before, const Extents& after, const Operand& fill,
         PadMode mode) {
  Builder& builder = x.builder();
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail_shape("{} pads do not suit rank {}", before.size() + after.size(), x.rank());
  }
  Expr cropped = x;
  Pad op{{}, {}, mode};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Extent& length = x.extent(axis);
    const auto require = [&](const Extent& condition) {
      builder.require(condition, "cannot pad axis ", axis, " of ", x.shape(), " by ", before[axis],
                      " and ", after[axis]);
    };
    const Extent total = before[axis] + length + after[axis];
    for (const Extent& amount : {before[axis], after[axis]}) {
      require(both(less_equal(-longest_axis, amount), less_equal(amount, longest_axis)));
    }
    require(less_equal(0, total));
    // A crop may reach past the data, and into the padding on the other side.
    const bool only_adds = builder.decide(less_equal(0, before[axis])) == true &&
                           builder.decide(less_equal(0, after[axis])) == true;
    const Extent start = only_adds ? 0 : min(max(-before[axis], 0), length);
    const Extent kept = only_adds ? length : max(length - start - max(-after[axis], 0), 0);
    if (mode != PadMode::constant) require(either(less(0, kept), equal(total, 0)));
    cropped = slice(cropped, axis, start, kept);
    op.before.push_back(only_adds ? before[axis] : min(max(before[axis], 0), total - kept));
    op.after.push_back(total - kept - op.before.back());
  }
  return make(std::move(op), {cropped, reshape(materialise(builder, fill, x.dtype()), {})});
}

Expr gather(const Expr& x, int64_t axis, const Exprs& indices) {
  Exprs operands = broadcast_together(indices);
  operands.insert(operands.begin(), x);
  return make(Gather{x.axis(axis)}, operands);
}

Expr scatter(const Expr& x, int64_t axis, const Exprs& indices, const Expr& updates,
             Combine combine) {
  axis = x.axis(axis);
  const int64_t end = axis + std::ssize(indices);
  if (end > x.rank()) fail_shape("{} indices are too many for rank {}", indices.size(), x.rank());
  Exprs operands = broadcast_together(indices);
  Shape shape(x.shape().begin(), x.shape().begin() + axis);
  shape.insert(shape.end(), operands[0].shape().begin(), operands[0].shape().end());
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  operands.insert(operands.begin(), {x, broadcast_to(updates, std::move(shape))});
  return make(Scatter{axis, combine}, operands);
}

Expr reduce(const Expr& x, Combine combine, const Dims& axes) {
  return make(Reduce{combine, sorted_axes(axes, x.rank())}, {x});
}

Expr sum(const Expr& x, const Dims& axes) { return reduce(x, Combine::add, axes); }

Expr mean(const Expr& x, const Dims& axes) {
  Extent count = 1;
  for (const int64_t axis : axes) count = count * x.extent(axis);
  // Neither the sum nor the count need fit a narrow float.
  const bool is_narrow = is_float(x.dtype()) && bit_width(x.dtype()) < 32;
  return cast(sum(is_narrow ? cast(x, DType::f32) : x, axes) / count, x.dtype());
}

Expr matmul(const Expr& a, const Expr& b, const MatMul& op) {
  Builder& builder = a.builder();
  builder.require(a.rank() > 0 && b.rank() > 0, "cannot multiply ", a.shape(), " by ", b.shape());
  builder.require(equal(a.extent(-1), b.extent(b.rank() == 1 ? 0 : -2)), "cannot multiply ",
                  a.shape(), " by ", b.shape());
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1}), op), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b, op), {-2});
  broadcast_shapes(builder, {a.shape().begin(), a.shape().end() - 2},
                   {b.shape().begin(), b.shape().end() - 2});
  return make(op, {a, b});
}

}  // namespace ringlet::ir
