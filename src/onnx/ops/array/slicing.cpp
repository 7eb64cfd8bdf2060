// Operators that cut tensors up, join them, and pad them.
#include <algorithm>
#include <ranges>

#include "onnx/dialect.hpp"
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Slice -----------------------------------------------------------------------------------------

// Exporters write the limits of int64 for "to the end", and arithmetic on those would wrap.
bool may_wrap(const Extent& value) {
  constexpr int64_t limit = int64_t{1} << 62;
  const ir::Range range = value.range();
  return range.low < -limit || range.high > limit;
}

// A start or an end, counted from the front. It may still lie outside the axis.
Extent locate(const ir::Builder& builder, const Extent& position, const Extent& length) {
  if (!may_wrap(position)) return from_front(builder, position, length);
  if (position.is_constant()) return position.offset() > 0 ? length : -1;
  return clamp(from_front(builder, position, length), -1, length);
}

// Where a slice starts, and how far it reaches from there.
struct Stretch {
  Extent start;
  Extent distance;
};

Stretch forwards(const ir::Builder& builder, const Extent& start, const Extent& end,
                 const Extent& length) {
  const Extent first = larger(builder, locate(builder, start, length), 0);
  const Extent last = smaller(builder, locate(builder, end, length), length);
  if (first == 0 && is_known(builder, less_equal(0, end))) return {0, last};
  if (last == length && !may_wrap(start) && is_known(builder, less(start, 0))) {
    return {first, smaller(builder, -start, length)};
  }
  return {first == 0 ? 0 : smaller(builder, first, length), larger(builder, last - first, 0)};
}

Stretch backwards(const ir::Builder& builder, const Extent& start, const Extent& end,
                  const Extent& length) {
  const Extent wanted = locate(builder, start, length);
  const Extent top = length - 1;
  const Extent first = is_known(builder, less_equal(top, wanted)) ? top : min(max(wanted, 0), top);
  const Extent distance = first - larger(builder, locate(builder, end, length), -1);
  return {first, distance == length ? length : larger(builder, distance, 0)};
}

Expr slice_axis(const Expr& x, int64_t axis, const Extent& start, const Extent& end, Extent step) {
  ir::Builder& builder = x.builder();
  const Extent& length = x.extent(axis);
  builder.require(negate(equal(step, 0)), "a slice's step is 0");
  const Extent ascends = less(0, step);
  const Stretch up = forwards(builder, start, end, length);
  if (step == 1) return slice(x, axis, up.start, up.distance);

  const Stretch down = backwards(builder, start, end, length);
  if (step.range().low < -ir::longest_axis || step.range().high > ir::longest_axis) {
    step = clamp(step, -length - 1, length + 1);
  }
  const Extent count = select(ascends, ceil_div(up.distance, step), ceil_div(down.distance, -step));
  return slice(x, axis, select(ascends, up.start, down.start), count, step);
}

// ONNX Runtime takes the largest int32 or int64 for "to the end" backwards too.
Extent end_in_either_direction(const Extent& end, const Extent& step) {
  const Extent is_largest = either(equal(end, INT32_MAX), equal(end, INT64_MAX));
  return select(both(less(step, 0), is_largest), -ir::longest_axis - 1, end);
}

Expr slice_operator(Op& op) {
  Expr x = op.input(0);
  const bool as_host = op.flag(as_onnxruntime);
  const bool from_attributes = op.opset() < 10;
  const Extents starts = from_attributes ? ir::shape_of(op.integers("starts")) : op.extents(1);
  const Extents ends = from_attributes ? ir::shape_of(op.integers("ends")) : op.extents(2);
  const Extents steps = op.has_input(4) ? op.extents(4) : Extents(starts.size(), 1);
  const Dims axes =
      distinct_axes(axes_operand(op, 3, 10).value_or(all_axes(std::ssize(starts))), x.rank());
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    ir::fail_shape("there are {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(),
                   axes.size(), steps.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Extent end = as_host ? end_in_either_direction(ends[i], steps[i]) : ends[i];
    x = slice_axis(x, axes[i], starts[i], end, steps[i]);
  }
  return x;
}

// Split and Concat ------------------------------------------------------------------------------

Extents split_lengths(const Op& op, const Extent& length) {
  if (op.opset() < 13 && op.has("split")) return ir::shape_of(op.integers("split"));
  if (op.has_input(1) && op.input(1).size() != 0) return op.extents(1);

  const auto count = static_cast<int64_t>(op.output_count());
  if (count == 0 || op.integer("num_outputs", count) != count) {
    fail(ErrorKind::invalid_model, "cannot split into {} parts with {} outputs",
         op.integer("num_outputs", count), count);
  }
  if (op.opset() < 18) return Extents(count, floor_div(length, count));
  Extents lengths(count, ceil_div(length, count));
  lengths.back() = length - lengths.front() * (count - 1);
  return lengths;
}

Exprs split(Op& op) {
  const Expr x = op.input(0);
  const int64_t axis = x.axis(op.integer("axis", 0));
  const Extents lengths = split_lengths(op, x.extent(axis));
  if (lengths.size() != op.output_count()) {
    ir::fail_shape("the split has {} lengths for {} outputs", lengths.size(), op.output_count());
  }
  Extents starts{0};
  for (const Extent& length : lengths) {
    require_length(op.builder(), length, "a length of the split");
    starts.push_back(op.builder().abbreviate(starts.back() + length));
  }
  op.builder().require(equal(starts.back(), x.extent(axis)), "the split ", lengths,
                       " does not add up to ", x.extent(axis));
  Exprs parts;
  for (size_t i = 0; i < lengths.size(); ++i)
    parts.push_back(slice(x, axis, starts[i], lengths[i]));
  return parts;
}

// Drops the parts that are known to be empty, if they cannot have the others' extents. PyTorch lets
// an empty vector join tensors of any rank, and exports that as it is.
void drop_misfit_parts(const Op& op, Exprs& parts, int64_t axis) {
  const auto is_empty = [&](const Expr& x) { return x.extent(x.rank() == 1 ? 0 : axis) == 0; };
  const Expr model = *std::ranges::max_element(
      parts, {}, [&](const Expr& x) { return std::pair(!is_empty(x), x.rank()); });
  const auto is_misfit = [&](const Expr& x) {
    if (!is_empty(x)) return false;
    if (x.rank() != model.rank()) return true;
    Shape shape = x.shape();
    shape[x.axis(axis)] = model.extent(axis);
    return !std::ranges::equal(shape, model.shape(), ir::may_be_equal);
  };
  if (std::erase_if(parts, is_misfit) == 0) return;
  op.note_repair(Repair::empty_part_of_other_shape,
                 "an empty input of a Concat does not have the shape of the others");
}

// Whether the parts may be taken to have the same extents off the axis. An empty one need not.
bool parts_agree(const Exprs& parts, int64_t axis) {
  const Expr& first = parts.front();
  ir::Builder& builder = first.builder();
  return std::ranges::all_of(parts, [&](const Expr& part) {
    if (part.rank() != first.rank()) return true;  // It is for concat() to refuse.
    Extent same = 1;
    for (int64_t other = 0; other < first.rank(); ++other) {
      if (other != axis) same = both(same, equal(first.extent(other), part.extent(other)));
    }
    if (is_known(builder, same)) return true;
    const Extent is_excused = either(equal(first.extent(axis), 0), equal(part.extent(axis), 0));
    builder.require(either(same, is_excused), "cannot concatenate ", first.shape(), " and ",
                    part.shape(), " on axis ", axis);
    return builder.decide(is_excused) == false ||
           builder.try_assuming(same, "cannot concatenate ", first.shape(), " and ", part.shape(),
                                " on axis ", axis);
  });
}

// Gives each empty part the extents of the first that has elements.
void fit_empty_parts(Exprs& parts, int64_t axis) {
  ir::Builder& builder = parts.front().builder();
  Shape common = parts.front().shape();
  for (const Expr& part : std::views::reverse(parts)) {
    require_rank(part, std::ssize(common), "each input");
    for (int64_t other = 0; other < part.rank(); ++other) {
      const Extent chosen = select(equal(part.size(), 0), common[other], part.extent(other));
      if (other != axis) common[other] = builder.abbreviate(chosen);
    }
  }
  for (Expr& part : parts) {
    common[axis] = part.extent(axis);
    for (int64_t other = 0; other < part.rank(); ++other) {
      builder.require(either(equal(common[axis], 0), equal(part.extent(other), common[other])),
                      "cannot concatenate ", common, " and ", part.shape(), " on axis ", axis);
    }
    part = reshape(part, common);
  }
}

Expr concat_operator(Op& op) {
  Exprs parts = op.inputs();
  if (parts.empty()) fail(ErrorKind::invalid_model, "there is nothing to concatenate");
  drop_misfit_parts(op, parts, op.integer("axis"));
  const int64_t axis = parts.front().axis(op.integer("axis"));
  if (!parts_agree(parts, axis)) fit_empty_parts(parts, axis);
  return concat(parts, axis);
}

// Padding ---------------------------------------------------------------------------------------

ir::Operand pad_fill(const Op& op) {
  if (op.opset() < 11) return op.real("value", 0);
  return op.has_input(2) && op.input(2).size() != 0 ? as_scalar(op.input(2))
                                                    : zero_like(op.input(0));
}

Expr pad_operator(Op& op) {
  const Expr x = op.input(0);
  const Extents amounts = op.opset() < 11 ? ir::shape_of(op.integers("pads")) : op.extents(1);
  const Dims axes =
      op.has_input(3) ? distinct_axes(op.constant_integers(3), x.rank()) : all_axes(x.rank());
  if (amounts.size() != 2 * axes.size()) {
    ir::fail_shape("there are {} pads for {} axes", amounts.size(), axes.size());
  }
  Extents before(x.rank());
  Extents after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }
  const size_t mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  return pad(x, before, after, pad_fill(op), static_cast<ir::PadMode>(mode));
}

Expr centre_crop_pad(Op& op) {
  const Expr x = op.input(0);
  const Dims axes = distinct_axes(op.integers("axes", all_axes(x.rank())), x.rank());
  const Extents lengths = op.extents(1);
  if (lengths.size() != axes.size()) {
    ir::fail_shape("there are {} extents for {} axes", lengths.size(), axes.size());
  }
  Extents before(x.rank());
  Extents after(x.rank());
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    require_length(op.builder(), lengths[i], "an extent");
    const Extent growth = lengths[i] - x.extent(axes[i]);
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
    shape[axes[i]] = lengths[i];
  }
  return reshape(pad(x, before, after, zero_like(x)), shape);
}

}  // namespace

std::span<const Operator> slicing_operators() {
  static constexpr Operator table[] = {
      {"CenterCropPad", 18, centre_crop_pad},
      {"Concat", 4, concat_operator},
      {"Pad", 2, pad_operator},
      {"Slice", 1, slice_operator},
      {"Split", 2, split},
  };
  return table;
}

}  // namespace ringlet::onnx
