// Operators that read an image at positions which are themselves data.
#include "onnx/ops/interpolation.hpp"
#include "onnx/ops/network.hpp"
#include "onnx/ops/sliding.hpp"

namespace ringlet::onnx {
namespace {

// In the order of padding_mode's choices.
enum class Border : uint8_t { zeros, border, reflection };

Neighbours within(Neighbours neighbours, const Extent& length, Border border,
                  bool align_corners = false) {
  for (auto& [position, weight] : neighbours) {
    if (border == Border::zeros) weight = select((position >= 0) & (position < length), weight, 0);
    if (border == Border::reflection) {
      const Extent period = align_corners ? 2 * length - 2 : 2 * length;
      const Expr phase = ir::apply(ScalarOp::mod, {position, period});
      position = minimum(phase, period - (align_corners ? 0 : 1) - phase);
    }
    position = clamp(position, 0, length - 1);
  }
  return neighbours;
}

Expr grid_sample(Op& op) {
  const Expr x = op.input(0);
  const Shape lengths = spatial_shape(x);
  const int64_t rank = std::ssize(lengths);
  Expr grid = widen(ranked_input(op, 1, x.rank(), "the grid"));
  grid = require_shape(
      grid, joined(joined({x.extent(0)}, extents_between(grid, 1, rank + 1)), {rank}), "the grid");
  const auto filter = static_cast<Filter>(
      op.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
  const auto border =
      static_cast<Border>(op.choice("padding_mode", {"zeros", "border", "reflection"}));
  const bool align_corners = op.flag("align_corners");

  std::vector<Neighbours> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Extent& length = lengths[axis];
    const Expr doubled = index(grid, -1, rank - 1 - axis) + 1;  // From 0 to 2 across the image.
    const Expr coordinate = align_corners ? doubled / 2 * (length - 1) : (doubled * length - 1) / 2;
    axes.push_back(within(neighbours_of(coordinate, filter), length, border, align_corners));
  }
  const Expr batch = iota(op.builder(), x.extent(0), 0, rank + 1);
  return channels_first(cast(blend(channels_last(as_real(x)), {batch}, axes), x.dtype()));
}

Expr affine_grid(Op& op) {
  const Shape size = op.shape(1);
  const int64_t rank = std::ssize(size) - 2;
  if (rank < 1) ir::fail_shape("the size has {} values, and so no spatial extent", size.size());
  const Expr theta = require_shape(widen(real_input(op, 0)), {size[0], rank, rank + 1}, "theta");
  const auto column = [&](int64_t which) {
    return unsqueeze(index(theta, 2, which), axes_between(1, rank + 1));
  };
  Expr grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Extent& length = size[2 + axis];
    require_length(op.builder(), length, "the size");
    const Expr steps = iota(op.builder(), length, axis, rank + 1) * 2 + (1 - length);
    const Extent across = op.flag("align_corners") ? max(length - 1, 1) : length;
    grid = grid + column(rank - 1 - axis) * (cast(steps, theta.dtype()) / across);
  }
  return cast(grid, op.input(0).dtype());
}

// What each tap of each window reads: [batch, channels, taps, windows].
Expr deformed_columns(const Op& op, const Expr& x, const Sliding& s) {
  ir::Builder& builder = op.builder();
  const Extent& batch = x.extent(0);
  const int64_t groups = count_attribute(op, "offset_group", 1);
  const Extent width = equal_part(builder, x.extent(1), groups, "the number of channels");
  const Shape samples{batch, groups, product(s.kernel), product(s.output)};
  const auto per_sample = [&](size_t input, const Extent& each, std::string_view what) {
    const Shape given = joined({batch, groups * samples[2] * each}, s.output);
    return reshape(widen(require_shape(op.input(input), given, what)),
                   {batch, groups, samples[2], each, samples[3]});
  };
  const Expr offsets = per_sample(2, s.rank(), "the offsets");
  std::vector<Neighbours> axes;
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    const Expr regular =
        broadcast_to(s.spread_positions(builder, axis), joined(s.kernel, s.output));
    const Expr coordinate =
        cast(reshape(regular, {samples[2], samples[3]}), x.dtype()) + index(offsets, 3, axis);
    axes.push_back(within(neighbours_of(coordinate, Filter::linear), s.input[axis], Border::zeros));
  }
  const Expr planes = move_axis(reshape(x, joined({batch, groups, width}, s.input)), 2, -1);
  Expr columns = blend(planes, {iota(builder, batch, 0, 4), iota(builder, groups, 1, 4)}, axes);
  if (op.has_input(4)) columns = columns * move_axis(per_sample(4, 1, "the mask"), 3, 4);
  return reshape(move_axis(columns, -1, 2), {batch, x.extent(1), samples[2], samples[3]});
}

Expr deform_conv(Op& op) {
  const Expr input = widen(real_input(op, 0));
  const Expr weights = widen(op.input(1));
  const int64_t groups = count_attribute(op, "group", 1);
  const Sliding sliding = Sliding::over(op, spatial_shape(input), kernel_of(op, weights));
  const Extent& batch = input.extent(0);
  const Expr x =
      require_shape(input, joined({batch, weights.extent(1) * groups}, sliding.input), "the input");
  const Extent outputs =
      equal_part(op.builder(), weights.extent(0), groups, "the number of filters");
  const Extent depth = weights.extent(1) * product(sliding.kernel);
  const Expr columns =
      reshape(deformed_columns(op, x, sliding), {batch, groups, depth, product(sliding.output)});
  Expr y = reshape(matmul(reshape(weights, {groups, outputs, depth}), columns),
                   joined({batch, weights.extent(0)}, sliding.output));
  if (op.has_input(3)) y = y + per_channel(widen(op.input(3)), y, "the bias");
  return cast(y, op.input(0).dtype());
}

}  // namespace

std::span<const Operator> warping_operators() {
  static constexpr Operator table[] = {
      {"AffineGrid", 20, affine_grid},
      {"DeformConv", 19, deform_conv},
      {"GridSample", 16, grid_sample},
  };
  return table;
}

}  // namespace ringlet::onnx
