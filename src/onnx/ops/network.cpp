#include "onnx/ops/network.hpp"

#include "onnx/ops/families.hpp"

namespace ringlet::onnx {

std::vector<Operator> network_operators() {
  std::vector<Operator> all;
  for (const std::span<const Operator> table :
       {convolution_operators(), detection_operators(), normalisation_operators(),
        pooling_operators(), product_operators(), recurrent_operators(), resize_operators(),
        softmax_operators()}) {
    all.insert(all.end(), table.begin(), table.end());
  }
  return all;
}

namespace network {

Expr widened(const Expr& x) {
  return x && is_float(x.dtype()) && bit_width(x.dtype()) < 32 ? cast(x, DType::f32) : x;
}

Expr with_rank(const Expr& x, int64_t rank, std::string_view what) {
  x.builder().require(x.rank() == rank, what, " must have rank ", rank, ", but has shape ",
                      x.shape());
  return x;
}

Expr with_shape(const Expr& x, const Shape& shape, std::string_view what) {
  with_rank(x, std::ssize(shape), what);
  Shape agreed;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    agreed.push_back(x.builder().unify(shape[axis], x.extent(axis), what, " must have shape ",
                                       shape, ", but has ", x.shape()));
  }
  return agreed == x.shape() ? x : make(ir::Reshape{agreed}, {x});
}

Expr with_channels(const Expr& x) {
  x.builder().require(x.rank() >= 2, "the input needs a batch and channels, but has shape ",
                      x.shape());
  return x;
}

int64_t count_attribute(const Op& op, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t count = op.integer(name, fallback);
  if (count < 1 || count > ir::longest_axis) {
    fail(ErrorKind::invalid_model, "{} is {}, which is out of range", name, count);
  }
  return count;
}

void require_all(const Expr& condition, std::string_view message) {
  const Expr all = reduce(condition, Combine::min, axes_between(0, condition.rank()));
  all.builder().require(all.builder().to_host(all.value())[0], message);
}

Shape spatial_shape(const Expr& x) {
  with_channels(x);
  return {x.shape().begin() + 2, x.shape().end()};
}

Dims spatial_axes(const Expr& x) { return axes_between(2, x.rank()); }

Dims axes_between(int64_t first, int64_t end) {
  Dims axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Expr along(const Expr& vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.size();
  return reshape(vector, shape);
}

Expr per_channel(const Expr& vector, const Expr& x, std::string_view what) {
  return along(with_shape(vector, {x.extent(1)}, what), 1, x.rank());
}

Expr flattened_from(const Expr& x, int64_t axis) {
  const auto split = x.shape().begin() + axis;
  return reshape(x, joined({x.shape().begin(), split}, {ir::product({split, x.shape().end()})}));
}

}  // namespace network
}  // namespace ringlet::onnx
