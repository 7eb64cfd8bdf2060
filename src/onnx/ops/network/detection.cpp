// The operators of object detectors, which work on boxes.
#include "ir/builder/interpolation.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

using ir::Neighbours;

Expr non_max_suppression(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr scores = ranked_input(op, 1, 3, "the scores");
  const Expr boxes =
      require_shape(op.input(0), {scores.extent(0), scores.extent(2), 4}, "the boxes");
  const auto threshold = [&](size_t input, double fallback) {
    return op.has_input(input) ? as_scalar(op.input(input)) : scalar(builder, DType::f32, fallback);
  };
  const Extent limit = op.has_input(2) ? as_extent(op.input(2)) : 0;
  const ir::Nms nms{clamp(limit, 0, ir::longest_axis), op.flag("center_point_box")};
  const Exprs operands{boxes, scores, threshold(3, 0), threshold(4, -infinity)};
  return {builder, builder.insert(nms, values_of(operands), {Extent::symbol()}).result()};
}

// Pools each box in turn, so that the samples of only one are ever in memory. `pool` takes an image
// [height, width, channels] and a box's first and last coordinates as (x, y), and gives its bins.
Expr pool_boxes(const Op& op, const Expr& boxes, const Expr& owners,
                const std::function<Expr(const Expr&, const Expr&, const Expr&)>& pool) {
  const Expr x = ranked_input(op, 0, 4, "the input");
  const Expr images = channels_last(widen(x));
  const Expr corners = boxes * op.real("spatial_scale", 1);
  const auto step = [&](const Extent& which, const Exprs& /*carried*/) {
    const Extent owner = as_extent(index(owners, 0, which));
    op.builder().require(both(less_equal(0, owner), less(owner, x.extent(0))), "a box is in image ",
                         owner, " of ", x.extent(0));
    const Expr box = index(corners, 0, which);
    const Expr bins = pool(index(images, 0, owner), slice(box, 0, 0, 2), slice(box, 0, 2, 2));
    return Exprs{move_axis(bins, -1, 0)};
  };
  return cast(repeat(op.builder(), boxes.extent(0), {}, step)[0], x.dtype());
}

// Along one image axis, `count` samples in each bin. They broadcast to [rows, samples, columns,
// samples]. One that lies more than a pixel outside the image is zero.
Neighbours bin_samples(const Expr& image, int64_t axis, const Expr& start, const Expr& bin_size,
                       int64_t bins, const Extent& count) {
  const auto numbers = [&](const Extent& many, int64_t where) {
    return cast(iota(image.builder(), many, where, 4), start.dtype());
  };
  const Extent& length = image.extent(axis);
  image.builder().require(less(0, length), "cannot sample an image with no pixels");
  const Expr coordinates = start + numbers(bins, 2 * axis) * bin_size +
                           (numbers(count, 2 * axis + 1) + 0.5) * bin_size / count;
  const Expr is_near = (coordinates >= -1) & (coordinates <= length);
  Neighbours neighbours =
      neighbours_of(clamp(coordinates, 0, length - 1), ir::Interpolation::linear);
  for (auto& [position, weight] : neighbours) {
    position = clamp(position, 0, length - 1);
    weight = select(is_near, weight, 0);
  }
  return neighbours;
}

// The mean over a bin's samples is separable: along each axis, all their neighbours are taps.
Expr average_along(const Expr& x, int64_t axis, const Neighbours& neighbours) {
  const Extent& count = neighbours[0].position.extent(2 * axis + 1);
  const Shape taps{neighbours[0].position.extent(2 * axis), count};
  Exprs positions;
  Exprs weights;
  for (const auto& [position, weight] : neighbours) {
    positions.push_back(reshape(position, taps));
    weights.push_back(reshape(cast(weight, x.dtype()) / count, taps));
  }
  return make(ir::Resample{axis}, {x, concat(positions, 1), concat(weights, 1)});
}

Expr roi_align(Op& op) {
  const Expr owners = ranked_input(op, 2, 1, "the batch indices");
  const Expr boxes = require_shape(widen(real_input(op, 1)), {owners.extent(0), 4}, "the boxes");
  const Dims bins{count_attribute(op, "output_height", 1), count_attribute(op, "output_width", 1)};
  const bool takes_max = op.choice("mode", {"avg", "max"}) == 1;
  const bool is_half_pixel =
      op.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0 &&
      op.opset() >= 16;
  const bool is_adaptive = op.integer("sampling_ratio", 0) <= 0;
  const int64_t ratio = is_adaptive ? 0 : count_attribute(op, "sampling_ratio");
  return pool_boxes(op, boxes, owners, [&](const Expr& image, const Expr& first, const Expr& last) {
    const Expr start = is_half_pixel ? first - 0.5 : first;
    const Expr size = is_half_pixel ? last - 0.5 - start : maximum(last - start, 1);
    std::vector<Neighbours> axes;
    Extent samples = 1;
    for (const int64_t axis : {0, 1}) {
      const Expr bin_size = index(size, 0, 1 - axis) / bins[axis];
      const Extent count =
          is_adaptive ? clamp(as_extent(ceil(bin_size)), 0, ir::longest_axis) : ratio;
      axes.push_back(
          bin_samples(image, axis, index(start, 0, 1 - axis), bin_size, bins[axis], count));
      samples = samples * count;
    }
    if (!takes_max) return average_along(average_along(image, 1, axes[1]), 0, axes[0]);
    const Expr maxima = reduce(blend(image, {}, axes, ScalarOp::max), Combine::max, {1, 3});
    return squeeze(select(scalar_of(op.builder(), samples, DType::boolean), maxima, 0), {1, 3});
  });
}

Expr max_roi_pool(Op& op) {
  const Expr given = widen(ranked_input(op, 1, 2, "the boxes"));
  const Expr rows = require_shape(given, {given.extent(0), 5}, "the boxes");
  if (!op.has("pooled_shape")) fail(ErrorKind::invalid_model, "pooled_shape is missing");
  const Dims bins = sizes_attribute(op, "pooled_shape", 2, 1);
  const auto nearest = [](const Expr& x) { return select(x < 0, -floor(0.5 - x), floor(x + 0.5)); };
  const auto pool = [&](const Expr& image, const Expr& first, const Expr& last) {
    const Expr start = nearest(first);
    const Expr size = maximum(nearest(last) - start + 1, 1);
    Exprs positions;
    Expr is_filled = scalar(op.builder(), DType::boolean, 1);
    for (const int64_t axis : {0, 1}) {
      const Extent& length = image.extent(axis);
      const auto edge = [&](const Expr& offset) {
        return cast(clamp(offset + index(start, 0, 1 - axis), 0, length), DType::i64);
      };
      const Expr bin = cast(iota(op.builder(), bins[axis], 2 * axis, 4), size.dtype());
      const Expr bin_size = index(size, 0, 1 - axis) / bins[axis];
      const Expr begin = edge(floor(bin * bin_size));
      const Expr end = edge(ceil((bin + 1) * bin_size));
      // A bin that is narrower than the widest repeats its last element.
      const Extent widest = max(as_extent(reduce(end - begin, Combine::max, {2 * axis})), 0);
      const Expr each = begin + iota(op.builder(), widest, 2 * axis + 1, 4);
      positions.push_back(maximum(minimum(each, end - 1), 0));
      is_filled = is_filled & (begin < end);
    }
    const Expr maxima = reduce(gather(image, 0, positions), Combine::max, {1, 3});
    return squeeze(select(unsqueeze(is_filled, {-1}), maxima, 0), {1, 3});
  };
  return pool_boxes(op, slice(rows, 1, 1, 4), index(rows, 1, 0), pool);
}

}  // namespace

std::span<const Operator> detection_operators() {
  static constexpr Operator table[] = {
      {"MaxRoiPool", 1, max_roi_pool},
      {"NonMaxSuppression", 10, non_max_suppression},
      {"RoiAlign", 10, roi_align},
  };
  return table;
}

}  // namespace ringlet::onnx
