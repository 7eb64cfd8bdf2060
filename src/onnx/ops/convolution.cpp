// Convolutions, and their inverse on columns.
#include "onnx/ops/convolution.hpp"

#include "onnx/ops/network.hpp"
#include "onnx/ops/sliding.hpp"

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

Exprs causal_conv_with_state(Op& op) {
  const int64_t channels = static_extent(op, 1, 0);
  const Expr x = with_channel_count(ranked_input(op, 0, 3, "the input"), channels);
  const Extent taps = op.input(1).extent(-1);
  const Expr weights = require_shape(op.input(1), {channels, 1, taps}, "the filter");
  op.builder().require(less(0, taps), "the filter is empty");
  const int64_t dilation = count_attribute(op, "dilation", 1);
  const Shape state{x.extent(0), channels, (taps - 1) * dilation};
  const Expr past = op.has_input(3) ? require_shape(op.input(3), state, "past_state")
                                    : full(op.builder(), x.dtype(), state, 0);
  const Expr history = ir::concat({past, x}, 2);
  const ir::Conv depthwise{{{1}, {dilation}, {0}, {x.extent(2)}}, std::max<int64_t>(channels, 1)};
  const Expr y = widen(finish(make(depthwise, {channels_last(history), channels_last(weights)}),
                              op.optional_input(2)));
  const bool is_gated = op.choice("activation", {"none", "silu", "swish"}) != 0;
  return {cast(is_gated ? y * sigmoid(y) : y, x.dtype()), slice(history, 2, x.extent(2), state[2])};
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
  const Taps taps = all_taps(op.builder(), sliding);
  const Expr blocks = reshape(widen(columns), joined(planes, taps.position.shape()));
  const Expr image = full(op.builder(), blocks.dtype(), joined(planes, sliding.input), 0);
  const Expr sums = scatter(flattened_from(image, 2), 2, {taps.position},
                            select(taps.is_inside, blocks, 0), Combine::add);
  return cast(reshape(sums, image.shape()), columns.dtype());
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
      {"CausalConvWithState", 27, causal_conv_with_state},
      {"Col2Im", 18, col2im},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, conv_transpose},
  };
  return table;
}

}  // namespace ringlet::onnx
