// Operators that read an image at positions which are themselves data.
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

// The images are [batch, channels, pixels], and each coordinate is [batch, points].
Expr read_between_pixels(ir::Interpolate how, const Expr& images, Exprs coordinates) {
  constexpr size_t max_axes = 5;  // The work grows exponentially with their number.
  if (how.shape.size() > max_axes) {
    fail(ErrorKind::unsupported, "cannot interpolate over more than {} axes", max_axes);
  }
  if (how.shape.empty()) ir::fail_shape("the input has no spatial axis");
  Extent fits = less_equal(images.extent(2), ir::longest_axis);
  for (const Extent& side : how.shape) {
    fits = both(fits, both(less(0, side), less_equal(side, ir::Interpolate::longest_side)));
  }
  images.builder().require(either(fits, equal(coordinates[0].size(), 0)),
                           "cannot sample an image of ", how.shape);
  coordinates.insert(coordinates.begin(), images);
  return make(std::move(how), coordinates);
}

Expr grid_sample(Op& op) {
  const Expr x = op.input(0);
  const Shape lengths = spatial_shape(x);
  const int64_t rank = std::ssize(lengths);
  Expr grid = widen(ranked_input(op, 1, x.rank(), "the grid"));
  grid = require_shape(
      grid, joined(joined({x.extent(0)}, extents_between(grid, 1, rank + 1)), {rank}), "the grid");
  const Shape places = extents_between(grid, 1, rank + 1);
  const Expr points = reshape(grid, {x.extent(0), product(places), rank});
  Exprs coordinates;
  for (int64_t axis = rank; axis-- > 0;) coordinates.push_back(index(points, 2, axis));
  const ir::Interpolate how{
      lengths,
      static_cast<ir::Interpolation>(
          op.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3),
      static_cast<ir::Surround>(op.choice("padding_mode", {"zeros", "border", "reflection"})),
      op.flag("align_corners") ? ir::Ruler::centres : ir::Ruler::edges};
  const Expr samples = read_between_pixels(how, flattened_from(as_real(x), 2), coordinates);
  return cast(reshape(samples, joined({x.extent(0), x.extent(1)}, places)), x.dtype());
}

Expr affine_grid(Op& op) {
  const Shape size = op.shape(1);
  const int64_t rank = std::ssize(size) - 2;
  if (rank < 1) ir::fail_shape("the size has {} values, and so no spatial extent", size.size());
  const Expr theta = require_shape(widen(real_input(op, 0)), {size[0], rank, rank + 1}, "theta");
  for (const Extent& length : std::span(size).subspan(2)) {
    require_length(op.builder(), length, "the size");
  }
  const auto places = [&](int64_t axis) {
    const Extent& length = size[2 + axis];
    const Expr steps = iota(op.builder(), length) * 2 + (1 - length);
    return cast(steps, theta.dtype()) / (op.flag("align_corners") ? max(length - 1, 1) : length);
  };
  // A row of points is computed as one long vector, rather than as many of `rank` elements.
  const auto column = [&](int64_t which) { return unsqueeze(index(theta, 2, which), {1}); };
  const auto as_row = [&](const Expr& points) {
    const Expr row = flattened_from(broadcast_to(points, {size[0], size.back(), rank}), 1);
    return unsqueeze(row, axes_between(1, rank));
  };
  Expr grid = as_row(column(rank) + column(0) * unsqueeze(places(rank - 1), {1}));
  for (int64_t axis = 0; axis < rank - 1; ++axis) {
    grid = grid + as_row(column(rank - 1 - axis)) * along(places(axis), 1 + axis, rank + 1);
  }
  const Shape shape = joined(joined({size[0]}, {size.begin() + 2, size.end()}), {rank});
  return cast(reshape(grid, shape), op.input(0).dtype());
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
  Exprs coordinates;
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    const Expr regular = cast(s.spread_positions(builder, axis), x.dtype());
    const Expr moved =
        reshape(index(offsets, 3, axis), joined({batch, groups}, joined(s.kernel, s.output)));
    coordinates.push_back(reshape(moved + regular, {batch * groups, samples[2] * samples[3]}));
  }
  const Expr images = reshape(x, {batch * groups, width, product(s.input)});
  Expr columns = reshape(read_between_pixels({s.input}, images, coordinates),
                         {batch, groups, width, samples[2], samples[3]});
  if (op.has_input(4)) columns = columns * move_axis(per_sample(4, 1, "the mask"), 3, 2);
  return reshape(columns, {batch, x.extent(1), samples[2], samples[3]});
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
