// Convolutions, and their inverse on columns.
#include "onnx/ops/convolution.hpp"

#include "onnx/ops/network.hpp"
#include "onnx/ops/sliding.hpp"

namespace ringlet::onnx {
namespace {

using namespace network;

int64_t groups_of(const Op& op, const Expr& weights) {
  const int64_t groups = count_attribute(op, "group", 1);
  op.builder().require(equal(floor_mod(weights.extent(0), groups), 0), "the filter ",
                       weights.shape(), " does not divide into ", groups, " groups");
  return groups;
}

Expr with_channel_count(const Expr& x, const Extent& channels) {
  return with_shape(x, joined({x.extent(0), channels}, spatial_shape(x)), "the input");
}

// Takes a channels-last product.
Expr finish(const Expr& product, const Expr& bias) {
  if (!bias) return channels_first(product);
  return channels_first(product + with_shape(bias, {product.extent(-1)}, "the bias"));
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
  const Expr columns = with_rank(op.input(0), 3, "the input");
  const Sliding sliding = Sliding::over(op, op.extents(1), op.extents(2));
  const Shape planes{columns.extent(0), floor_div(columns.extent(1), product(sliding.kernel))};
  with_shape(columns, {planes[0], planes[1] * product(sliding.kernel), product(sliding.output)},
             "the input");
  const Taps taps = all_taps(op.builder(), sliding);
  const Expr blocks = reshape(widened(columns), joined(planes, taps.position.shape()));
  const Expr image = full(op.builder(), blocks.dtype(), joined(planes, sliding.input), 0);
  const Expr sums = scatter(flattened_from(image, 2), 2, {taps.position},
                            select(taps.is_inside, blocks, 0), Combine::add);
  return cast(reshape(sums, image.shape()), columns.dtype());
}

constexpr Operator table[] = {
    {"Col2Im", 18, col2im},
    {"Conv", 1, conv},
    {"ConvTranspose", 1, conv_transpose},
};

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

std::span<const Operator> convolution_operators() { return table; }

}  // namespace ringlet::onnx
