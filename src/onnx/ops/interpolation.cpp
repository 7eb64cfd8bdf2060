#include "onnx/ops/interpolation.hpp"

namespace ringlet::onnx {

Expr linear_weight(const Expr& distance) { return maximum(1 - distance, 0); }

// Keys's cubic convolution, factored so that it is exactly 0 at distances 1 and 2.
Expr cubic_weight(const Expr& distance, double coefficient) {
  const Expr x = minimum(distance, 2);
  const Expr near = (x * (coefficient + 2) - 1) * x - 1;
  const Expr far = (x - 2) * (x - 2) * coefficient;
  return (x - 1) * select(x < 1, near, far);
}

Neighbours neighbours_of(const Expr& coordinates, Filter filter) {
  // Far enough outside any axis, and yet finite and safe to add to.
  const Expr x = clamp(coordinates, -2 * ir::longest_axis, 2 * ir::longest_axis);
  if (filter == Filter::nearest) {
    return {{cast(round(x), DType::i64), scalar(x.builder(), x.dtype(), 1)}};
  }
  const Expr below = cast(floor(x), DType::i64);
  const Expr fraction = x - floor(x);
  if (filter == Filter::linear) return {{below, 1 - fraction}, {below + 1, fraction}};
  Neighbours neighbours;
  for (int offset = -1; offset <= 2; ++offset) {
    neighbours.push_back({below + offset, cubic_weight(abs(fraction - offset), usual_cubic)});
  }
  return neighbours;
}

Expr blend(const Expr& image, const Exprs& leading, const std::vector<Neighbours>& axes,
           ScalarOp combine) {
  constexpr size_t most_axes = 5;  // The work grows exponentially with their number.
  if (axes.size() > most_axes) {
    fail(ErrorKind::unsupported, "cannot interpolate over more than {} axes", most_axes);
  }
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

}  // namespace ringlet::onnx
