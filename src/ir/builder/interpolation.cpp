#include "ir/builder/interpolation.hpp"

#include <utility>

namespace ringlet::ir {
namespace {

Expr in_pixels(const Expr& coordinate, const Extent& length, Ruler ruler) {
  if (ruler == Ruler::pixels) return coordinate;
  const Expr doubled = coordinate + 1;  // From 0 to 2 across the image.
  return ruler == Ruler::centres ? doubled / 2 * (length - 1) : (doubled * length - 1) / 2;
}

Neighbours within(Neighbours neighbours, const Extent& length, const Interpolate& op) {
  for (auto& [position, weight] : neighbours) {
    if (op.surround == Surround::zeros) {
      weight = select((position >= 0) & (position < length), weight, 0);
    } else if (op.surround == Surround::reflection) {
      const bool repeats_edge = op.ruler != Ruler::centres;
      const Extent period = repeats_edge ? 2 * length : 2 * length - 2;
      const Expr phase = ir::apply(ScalarOp::mod, {position, period});
      position = minimum(phase, period - (repeats_edge ? 1 : 0) - phase);
    }
    position = clamp(position, 0, length - 1);
  }
  return neighbours;
}

}  // namespace

Expr linear_weight(const Expr& distance) { return maximum(1 - distance, 0); }

// Keys's cubic convolution, factored so that it is exactly 0 at distances 1 and 2.
Expr cubic_weight(const Expr& distance, double coefficient) {
  const Expr x = minimum(distance, 2);
  const Expr near = (x * (coefficient + 2) - 1) * x - 1;
  const Expr far = (x - 2) * (x - 2) * coefficient;
  return (x - 1) * select(x < 1, near, far);
}

Neighbours neighbours_of(const Expr& coordinates, Interpolation filter) {
  // Far enough outside any axis, and yet finite and safe to add to.
  const Expr x = clamp(coordinates, -2 * longest_axis, 2 * longest_axis);
  if (filter == Interpolation::nearest) {
    return {{cast(round(x), DType::i64), scalar(x.builder(), x.dtype(), 1)}};
  }
  const Expr below = cast(floor(x), DType::i64);
  const Expr fraction = x - floor(x);
  if (filter == Interpolation::linear) return {{below, 1 - fraction}, {below + 1, fraction}};
  Neighbours neighbours;
  for (int offset = -1; offset <= 2; ++offset) {
    neighbours.push_back({below + offset, cubic_weight(abs(fraction - offset), usual_cubic)});
  }
  return neighbours;
}

Expr blend(const Expr& image, const Exprs& leading, const std::vector<Neighbours>& axes,
           ScalarOp combine) {
  struct Corner {
    Exprs indices;
    Expr weight;
  };
  std::vector<Corner> corners{{leading, scalar(image.builder(), image.dtype(), 1)}};
  for (const Neighbours& neighbours : axes) {
    for (const Corner& corner : std::exchange(corners, {})) {
      for (const auto& [position, weight] : neighbours) {
        corners.push_back({corner.indices, corner.weight * cast(weight, image.dtype())});
        corners.back().indices.push_back(position);
      }
    }
  }
  Expr result;
  for (const Corner& corner : corners) {
    // A corner of no weight may lie outside the image, so whatever was read there must not count.
    const Expr weight = unsqueeze(corner.weight, {-1});
    const Expr sample = select(equal(weight, 0), 0, gather(image, 0, corner.indices) * weight);
    result = result ? ir::apply(combine, {result, sample}) : sample;
  }
  return result;
}

Expr interpolated(const Interpolate& op, const Expr& images, std::span<const Expr> coordinates) {
  std::vector<Neighbours> axes;
  for (size_t axis = 0; axis < op.shape.size(); ++axis) {
    const Extent& length = op.shape[axis];
    const Expr at = in_pixels(coordinates[axis], length, op.ruler);
    axes.push_back(within(neighbours_of(at, op.filter), length, op));
  }
  Shape shape = op.shape;
  shape.insert(shape.begin(), {images.extent(0), images.extent(1)});
  const Expr pixels = move_axis(make(Reshape{shape}, {images}), 1, -1);
  return move_axis(blend(pixels, {iota(images.builder(), images.extent(0), 0, 2)}, axes), -1, 1);
}

}  // namespace ringlet::ir
