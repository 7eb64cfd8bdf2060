// Pools: over sliding windows, over whole planes, and backwards.
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

Shape kernel_attribute(const Op& op) {
  return ir::shape_of(sizes_attribute(op, "kernel_shape", op.integers("kernel_shape").size(), 1));
}

Sliding pool_window(const Op& op) {
  return Sliding::over(op, spatial_shape(op.input(0)), kernel_attribute(op),
                       op.flag("ceil_mode") ? Overhang::keep : Overhang::keep_if_first);
}

// Gives a channels-last result.
Expr pooled(const Expr& x, Combine combine, const Sliding& sliding) {
  const Dims kernel = ir::constants(sliding.kernel).value_or(Dims());
  return make(ir::Pool{combine, kernel, sliding.window()}, {channels_last(x)});
}

Expr to_column_major(Expr position, const Shape& shape) {
  Expr result = position * 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    result = result * shape[axis] + ir::apply(ScalarOp::rem, {position, shape[axis]});
    position = position / shape[axis];
  }
  return result;
}

// Where in all of `x` each maximum first occurs.
Expr positions_of(const Expr& x, const Sliding& sliding, bool column_major) {
  const Extent plane = product(sliding.input);
  x.builder().require(less_equal(plane, ir::longest_axis), "cannot index planes as large as ",
                      sliding.input);
  const Expr reals = bit_width(x.dtype()) <= 16 ? cast(x, DType::f32) : as_real(x);
  const Expr found =
      make(ir::ArgPool{ir::constants(sliding.kernel).value_or(Dims()), sliding.window()},
           {reshape(reals, joined({x.extent(0) * x.extent(1)}, sliding.input))});
  const Expr first = reshape(found, joined({x.extent(0), x.extent(1)}, sliding.output));
  const Expr planes = iota(x.builder(), x.extent(0), 0, x.rank()) * x.extent(1) +
                      iota(x.builder(), x.extent(1), 1, x.rank());
  return planes * plane + (column_major ? to_column_major(first, sliding.input) : first);
}

Exprs max_pool(Op& op) {
  const Expr x = op.input(0);
  const Sliding sliding = pool_window(op);
  const bool column_major = op.flag("storage_order");
  const Expr maxima = channels_first(pooled(widen(x), Combine::max, sliding));
  const Expr y = cast(maxima, x.dtype());
  if (!op.wants_output(1)) return {y};
  return {y, positions_of(x, sliding, column_major)};
}

// How many taps each window averages, for a channels-last result.
Expr tap_counts(const Op& op, const Sliding& s, DType dtype) {
  const bool counts_padding = op.flag("count_include_pad");
  Expr counts = scalar(op.builder(), dtype, 1);
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    const Extent first = counts_padding ? -s.before[axis] : 0;
    const Extent end = s.input[axis] + (counts_padding ? s.after[axis] : 0);
    const Extent reach = (s.output[axis] - 1) * s.strides[axis] + s.span(axis) - s.before[axis];
    const bool may_overhang =
        op.flag("ceil_mode") && !is_known(op.builder(), less_equal(reach, end));
    const bool is_padded = s.before[axis] != 0 || s.after[axis] != 0;
    if (!may_overhang && (counts_padding || !is_padded)) {
      // Before opset 19, ONNX Runtime counts as padding what a window has beyond the padded input.
      const bool is_cut =
          s.may_exceed_input(op.builder(), axis) && (!counts_padding || op.opset() >= 19);
      const Extent room = max(ceil_div(end - first, s.dilations[axis]), 1);
      counts = counts * (is_cut ? min(s.kernel[axis], room) : s.kernel[axis]);
      continue;
    }
    const Expr positions = s.positions(op.builder(), axis);
    const Expr counted = cast((positions >= first) & (positions < end), dtype);
    counts = counts * along(maximum(sum(counted, {0}), 1), axis, s.rank() + 1);
  }
  return counts;
}

Expr average_pool(Op& op) {
  const Expr x = op.input(0);
  const Sliding sliding = pool_window(op);
  const Expr sums = pooled(widen(x), Combine::add, sliding);
  return channels_first(cast(sums / tap_counts(op, sliding, sums.dtype()), x.dtype()));
}

template <class Sum>
Expr lp_norm(const Op& op, const Sum& add_up) {
  const auto p = static_cast<double>(count_attribute(op, "p", 2));
  const Expr x = widen(op.input(0));
  const Expr norm = p == 2 ? sqrt(add_up(x * x)) : pow(add_up(pow(abs(x), p)), 1 / p);
  return cast(norm, op.input(0).dtype());
}

Expr lp_pool(Op& op) {
  return lp_norm(
      op, [&](const Expr& x) { return channels_first(pooled(x, Combine::add, pool_window(op))); });
}

Expr global_average_pool(Op& op) {
  const Expr x = with_channels(op.input(0));
  return mean(x, spatial_axes(x));
}

Expr global_max_pool(Op& op) {
  const Expr x = with_channels(op.input(0));
  return reduce(x, Combine::max, spatial_axes(x));
}

Expr global_lp_pool(Op& op) {
  return lp_norm(op, [](const Expr& x) { return sum(with_channels(x), spatial_axes(x)); });
}

Expr max_unpool(Op& op) {
  const Expr x = op.input(0);
  const Expr positions = require_shape(op.input(1), x.shape(), "the indices");
  const Sliding s = Sliding::read(op, spatial_shape(x), kernel_attribute(op));
  Shape shape{x.extent(0), x.extent(1)};
  for (int64_t axis = 0; axis < s.rank(); ++axis) {
    shape.push_back((s.input[axis] - 1) * s.strides[axis] + s.kernel[axis] - s.before[axis] -
                    s.after[axis]);
  }
  if (op.has_input(2)) {
    shape = op.builder().to_host(require_shape(op.input(2), {x.rank()}, "output_shape").value());
  }
  const Expr zeros = full(op.builder(), x.dtype(), shape, 0);
  return reshape(scatter(flattened_from(zeros, 0), 0, {positions}, x), shape);
}

}  // namespace

std::span<const Operator> pooling_operators() {
  static constexpr Operator table[] = {
      {"AveragePool", 1, average_pool},
      {"GlobalAveragePool", 1, global_average_pool},
      {"GlobalLpPool", 2, global_lp_pool},
      {"GlobalMaxPool", 1, global_max_pool},
      {"LpPool", 2, lp_pool},
      {"MaxPool", 1, max_pool},
      {"MaxUnpool", 9, max_unpool},
  };
  return table;
}

}  // namespace ringlet::onnx
