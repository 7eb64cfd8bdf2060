// Ways of reading and checking operands that many families share.
#include "onnx/ops/operands.hpp"

#include <numeric>

namespace ringlet::onnx {

Expr real_input(const Op& op, size_t index) {
  const Expr x = op.input(index);
  if (!is_float(x.dtype())) {
    fail(ErrorKind::invalid_model, "input {} must have a float type, not {}", index, x.dtype());
  }
  return x;
}

Expr index_input(const Op& op, size_t index) {
  const Expr x = op.input(index);
  if (x.dtype() != DType::i32 && x.dtype() != DType::i64) {
    fail(ErrorKind::invalid_model, "input {} must be int32 or int64, not {}", index, x.dtype());
  }
  return x;
}

Expr widen(const Expr& x) {
  return is_float(x.dtype()) && bit_width(x.dtype()) < 32 ? cast(x, DType::f32) : x;
}

Expr as_real(const Expr& x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::f64); }

Expr zero_like(const Expr& x) {
  const bool is_text = x.dtype() == DType::string;
  return constant(x.builder(),
                  is_text ? Tensor::of_strings({}, {""}) : Tensor::zeros(x.dtype(), {}));
}

Expr as_scalar(const Expr& x) {
  x.builder().require(equal(x.size(), 1), "expected one element, but the shape is ", x.shape());
  return reshape(x, {});
}

Extent as_extent(const Expr& x) {
  const Expr value = as_scalar(is_integer(x.dtype()) ? x : cast(x, DType::i64));
  return x.builder().to_host(value.value()).front();
}

std::optional<double> constant_number(const Expr& x) {
  const Tensor* value = ir::constant_of(x.value());
  if (value == nullptr || value->size() != 1) return {};
  if (!is_float(x.dtype()) && !is_integer(x.dtype()) && x.dtype() != DType::boolean) return {};
  return value->reals().front();
}

Expr narrow_iota(ir::Builder& builder, const Extent& count, int64_t axis, int64_t rank) {
  builder.require(less_equal(count, ir::longest_axis), "an axis of ", count, " is too long");
  const bool is_short = is_known(builder, less_equal(count, INT16_MAX));
  return cast(iota(builder, count, axis, rank), is_short ? DType::i16 : DType::i32);
}

Dims all_axes(int64_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims distinct_axes(Dims axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = ir::normalise_axis(axis, rank);
    if (seen[axis]) ir::fail_shape("axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

std::optional<Dims> axes_operand(const Op& op, size_t index, int64_t since) {
  if (op.opset() < since && op.has_input(index)) {
    fail(ErrorKind::invalid_model, "the axes are not an input until opset {}", since);
  }
  if (op.opset() < since) return op.has("axes") ? op.integers("axes") : std::optional<Dims>();
  if (!op.has_input(index)) return {};
  return op.input(index).size() == 0 ? Dims() : op.constant_integers(index);
}

Shape extents_between(const Expr& x, int64_t first, int64_t last) {
  return {x.shape().begin() + first, x.shape().begin() + last};
}

int64_t static_extent(const Op& op, size_t index, int64_t axis) {
  const Expr x = op.input(index);
  if (const auto known = x.extent(axis).constant()) return *known;
  return op.static_shape(index)[x.axis(axis)];
}

void require_rank(const Expr& x, int64_t rank, std::string_view what) {
  if (x.rank() != rank) ir::fail_shape("{} must have rank {}, not {}", what, rank, x.rank());
}

void require_min_rank(const Expr& x, int64_t rank, std::string_view what) {
  if (x.rank() < rank) ir::fail_shape("{} must have rank {} or more, not {}", what, rank, x.rank());
}

Expr require_shape(const Expr& x, const Shape& shape, std::string_view what) {
  require_rank(x, std::ssize(shape), what);
  Extent same = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    same = both(same, equal(x.extent(axis), shape[axis]));
  }
  x.builder().require(same, what, " must have shape ", shape, ", not ", x.shape());
  return x.shape() == shape ? x : reshape(x, shape);
}

void require_length(ir::Builder& builder, const Extent& length, std::string_view what) {
  constexpr int64_t address_space = int64_t{1} << 48;
  builder.require(less_equal(0, length), what, " is negative: ", length);
  if (length.is_constant() || length.range().high == ir::Range{}.high) {
    builder.require(less_equal(length, address_space), what, " is too large: ", length);
  }
}

bool is_known(const ir::Builder& builder, const Extent& condition) {
  return builder.decide(condition) == true;
}

Extent smaller(const ir::Builder& builder, const Extent& a, const Extent& b) {
  if (is_known(builder, less_equal(a, b))) return a;
  return is_known(builder, less_equal(b, a)) ? b : min(a, b);
}

Extent larger(const ir::Builder& builder, const Extent& a, const Extent& b) {
  if (is_known(builder, less_equal(b, a))) return a;
  return is_known(builder, less_equal(a, b)) ? b : max(a, b);
}

Extent from_front(const ir::Builder& builder, const Extent& position, const Extent& length) {
  if (is_known(builder, less_equal(0, position))) return position;
  return select(less(position, 0), position + length, position);
}

}  // namespace ringlet::onnx
