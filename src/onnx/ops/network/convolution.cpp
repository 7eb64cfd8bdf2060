// Convolutions, and their inverse on columns.
#include "onnx/ops/network/convolution.hpp"

#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

int64_t groups_of(const Op& op, const Expr& weights) {
  const int64_t groups = count_attribute(op, "group", 1);
  equal_part(op.builder(), weights.extent(0), groups, "the filter's first extent");
  return groups;
}

Expr with_channel_count(const Expr& x, const Extent& channels) {
  return require_shape(x, joined({x.extent(0), channels}, spatial_shape(x)), "the input");
}

// Takes a channels-last product.
Expr finish(const Expr& product, const Expr& bias) {
  if (!bias) return channels_first(product);
  return channels_first(product + require_shape(bias, {product.extent(-1)}, "the bias"));
}

Expr conv(Op& op) { return convolve(op, op.input(0), op.input(1), op.optional_input(2)); }

// The output_shape attribute, which some exporters begin with the batch and the channels.
Shape requested_output(const Op& op, int64_t rank) {
  Dims shape = op.integers("output_shape", Dims{});
  if (std::ssize(shape) == rank + 2) shape.erase(shape.begin(), shape.begin() + 2);
  if (!shape.empty() && std::ssize(shape) != rank) {
    ir::fail_shape("output_shape {} does not suit {} spatial axes", to_string(shape), rank);
  }
  return ir::shape_of(shape);
}

Expr conv_transpose(Op& op) {
  const Expr weights = op.input(1);
  const int64_t groups = groups_of(op, weights);
  const Expr x = with_channel_count(op.input(0), weights.extent(0));
  Sliding s = Sliding::read(op, spatial_shape(x), kernel_of(op, weights));
  const Dims extra = sizes_attribute(op, "output_padding", s.rank(), 0);
  const Shape requested = requested_output(op, s.rank());
  const bool is_same = s.padding == Padding::same_upper || s.padding == Padding::same_lower;
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    const Extent reach = (s.input[axis] - 1) * s.strides[axis] + s.span(axis) + extra[axis];
    Extent length = reach - s.before[axis] - s.after[axis];
    if (!requested.empty() || is_same) {
      length = requested.empty() ? s.input[axis] * s.strides[axis] : requested[axis];
      s.share_padding(axis, max(reach - length, 0));
    }
    op.builder().require(less_equal(0, length), "the padding leaves no output for ", x.shape());
    s.output.push_back(length);
  }
  const Exprs operands{channels_last(x), channels_last(weights)};
  return finish(make(ir::ConvTranspose{s.window(), groups}, operands), op.optional_input(2));
}

Expr col2im(Op& op) {
  const Expr columns = ranked_input(op, 0, 3, "the input");
  const Sliding sliding = Sliding::over(op, op.shape(1), op.shape(2));
  for (const Extent& length : joined(sliding.input, sliding.kernel)) {
    require_length(op.builder(), length, "an extent");
  }
  const Shape planes{columns.extent(0), floor_div(columns.extent(1), product(sliding.kernel))};
  require_shape(columns, {planes[0], planes[1] * product(sliding.kernel), product(sliding.output)},
                "the input");
  // What falls in the padding is added to a margin, which need be no wider than the image.
  Shape canvas = planes;
  Extents margins;
  Exprs positions;
  for (int64_t axis = 0; axis < sliding.rank(); ++axis) {
    const Extent& length = sliding.input[axis];
    const auto margin = [&](const Extent& padding) { return min(padding, length + 1); };
    const Extent& before = margins.emplace_back(margin(sliding.before[axis]));
    const Extent& width = canvas.emplace_back(before + length + margin(sliding.after[axis]));
    const Expr position = sliding.spread_positions(op.builder(), axis);
    positions.push_back(width == length ? position : clamp(position + before, 0, width - 1));
  }
  const Expr blocks =
      reshape(widen(columns), joined(planes, joined(sliding.kernel, sliding.output)));
  Expr image =
      scatter(full(op.builder(), blocks.dtype(), canvas, 0), 2, positions, blocks, Combine::add);
  for (int64_t axis = 0; axis < sliding.rank(); ++axis) {
    image = slice(image, 2 + axis, margins[axis], sliding.input[axis]);
  }
  return cast(image, columns.dtype());
}

}  // namespace

Expr convolve(const Op& op, const Expr& input, const Expr& weights, const Expr& bias) {
  const int64_t groups = groups_of(op, weights);
  const Expr x = with_channel_count(input, weights.extent(1) * groups);
  const Sliding sliding = Sliding::over(op, spatial_shape(x), kernel_of(op, weights));
  for (const Extent& count : sliding.output) {
    op.builder().require(less(0, count), "the input ", x.shape(), " is too small for the filter ",
                         weights.shape());
  }
  const Exprs operands{channels_last(x), channels_last(weights)};
  return finish(make(ir::Conv{sliding.window(), groups}, operands), bias);
}

std::span<const Operator> convolution_operators() {
  static constexpr Operator table[] = {
      {"Col2Im", 18, col2im},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, conv_transpose},
  };
  return table;
}

}  // namespace ringlet::onnx
