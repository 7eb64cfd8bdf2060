#include "onnx/ops/network/sliding.hpp"

#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

Extent window_count(ir::Builder& builder, const Sliding& s, int64_t axis, Overhang overhang) {
  const Extent stride = s.strides[axis];
  const Extent end = s.before[axis] + s.input[axis];
  const Extent travel = end + s.after[axis] - s.span(axis);
  const auto require = [&](const Extent& condition) {
    builder.require(condition, "the window ", s.kernel, " does not fit the spatial extents ",
                    s.input);
  };
  Extent count = floor_div(travel, stride) + 1;
  if (overhang == Overhang::keep) {
    count =
        min(ceil_div(travel, stride) + 1, ceil_div(end, stride));  // None starts past the input.
  } else if (overhang == Overhang::keep_if_first && s.may_exceed_input(builder, axis)) {
    // The standard's formula rounds down, but ONNX Runtime and shape inference round towards zero.
    count = floor_div(max(travel, min(travel + stride - 1, 0)), stride) + 1;
  }
  require(less_equal(0, count));
  return count;
}

}  // namespace

Dims sizes_attribute(const Op& op, std::string_view name, size_t count, int64_t least) {
  Dims values = op.integers(name, Dims{});
  if (values.empty()) values.assign(count, least);
  if (values.size() != count) {
    ir::fail_shape("{} has {} values, but the input's rank calls for {}", name, values.size(),
                   count);
  }
  for (const int64_t value : values) {
    if (value < least || value > ir::longest_axis) {
      fail(ErrorKind::invalid_model, "{} {} is out of range", name, to_string(values));
    }
  }
  return values;
}

Shape kernel_of(const Op& op, const Expr& weights) {
  const Dims declared = op.integers("kernel_shape", Dims{});
  if (declared.empty()) return spatial_shape(weights);
  const Shape shape = joined({weights.extent(0), weights.extent(1)}, ir::shape_of(declared));
  return spatial_shape(require_shape(weights, shape, "the filter"));
}

Sliding Sliding::read(const Op& op, Shape input, Shape kernel) {
  const size_t rank = input.size();
  op.builder().require(rank > 0 && kernel.size() == rank, "a window of ", kernel,
                       " cannot slide over the spatial extents ", input);
  for (const Extent& taps : kernel) {
    op.builder().require(less(0, taps), "the window ", kernel, " is empty");
  }
  Sliding sliding{std::move(input), std::move(kernel), sizes_attribute(op, "strides", rank, 1),
                  sizes_attribute(op, "dilations", rank, 1)};
  const size_t choice = op.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  sliding.padding = static_cast<Padding>(choice % 4);  // Some exporters write "" for NOTSET.
  Dims pads = sizes_attribute(op, "pads", 2 * rank, 0);
  if (sliding.padding != Padding::given) pads.assign(2 * rank, 0);
  sliding.before = ir::shape_of(std::span(pads).first(rank));
  sliding.after = ir::shape_of(std::span(pads).last(rank));
  return sliding;
}

Sliding Sliding::over(const Op& op, Shape input, Shape kernel, Overhang overhang) {
  Sliding s = read(op, std::move(input), std::move(kernel));
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    if (s.padding == Padding::same_upper || s.padding == Padding::same_lower) {
      const Extent& count = s.output.emplace_back(ceil_div(s.input[axis], s.strides[axis]));
      s.share_padding(axis, max((count - 1) * s.strides[axis] + s.span(axis) - s.input[axis], 0));
    } else {
      s.output.push_back(window_count(op.builder(), s, axis, overhang));
    }
  }
  return s;
}

bool Sliding::may_exceed_input(const ir::Builder& builder, int64_t axis) const {
  if (padding == Padding::same_upper || padding == Padding::same_lower) return false;
  // A longer stride is what lets such a window count. An empty axis has no windows at all.
  const Extent room = span(axis) - before[axis] - after[axis];
  return strides[axis] > 1 && less(1, room) != 0 &&
         !is_known(builder, less_equal(room, input[axis]));
}

void Sliding::share_padding(int64_t axis, const Extent& total) {
  before[axis] = padding == Padding::same_upper ? floor_div(total, 2) : ceil_div(total, 2);
  after[axis] = total - before[axis];
}

Expr Sliding::positions(ir::Builder& builder, int64_t axis) const {
  return iota(builder, kernel[axis], 0, 2) * dilations[axis] +
         (iota(builder, output[axis]) * strides[axis] - before[axis]);
}

Expr Sliding::spread_positions(ir::Builder& builder, int64_t axis) const {
  Shape shape(2 * rank(), 1);
  shape[axis] = kernel[axis];
  shape[rank() + axis] = output[axis];
  return reshape(positions(builder, axis), shape);
}

}  // namespace ringlet::onnx
