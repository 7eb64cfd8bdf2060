// Reductions and running totals.
#include <algorithm>

#include "onnx/dialect.hpp"
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Keeps the axes, of which there may be none.
using Reduction = Expr (*)(const Expr& x, const Dims& axes);

// `axes` became an input in opset `axes_input_since`.
template <Reduction function, int64_t axes_input_since = 18>
Expr reduce_with(Op& op) {
  const Expr x = op.input(0);
  Dims axes = axes_operand(op, 1, axes_input_since).value_or(Dims());
  if (!op.flag("noop_with_empty_axes") && axes.empty()) axes = all_axes(x.rank());
  for (int64_t& axis : axes) axis = x.axis(axis);
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const Expr result = cast(function(widen(x), axes), x.dtype());
  return op.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Combine combine>
Expr combined(const Expr& x, const Dims& axes) {
  return reduce(x, combine, axes);
}

// The mean of integers fits their type, though their sum may not.
Expr arithmetic_mean(const Expr& x, const Dims& axes) {
  return mean(is_integer(x.dtype()) && bit_width(x.dtype()) < 64 ? cast(x, DType::i64) : x, axes);
}

Expr mean_or_zero(const Expr& x, const Dims& axes) {
  if (!is_float(x.dtype())) return arithmetic_mean(x, axes);
  Extent count = 1;
  for (const int64_t axis : axes) count = count * x.extent(axis);
  return sum(x, axes) / max(count, 1);
}

// The standard leaves the mean of nothing open. ONNX Runtime's is 0.
Expr reduce_mean(Op& op) {
  return op.flag(as_onnxruntime) ? reduce_with<mean_or_zero>(op) : reduce_with<arithmetic_mean>(op);
}

Expr sum_of_squares(const Expr& x, const Dims& axes) { return sum(x * x, axes); }

Expr l1_norm(const Expr& x, const Dims& axes) { return sum(abs(x), axes); }

Expr l2_norm(const Expr& x, const Dims& axes) { return sqrt(sum_of_squares(as_real(x), axes)); }

Expr log_sum(const Expr& x, const Dims& axes) { return log(sum(as_real(x), axes)); }

// What to subtract before exp() so that it cannot overflow. An infinity would make NaNs.
Expr safe_shift(const Expr& greatest) { return select(abs(greatest) < infinity, greatest, 0); }

Expr log_sum_exp(const Expr& input, const Dims& axes) {
  const Expr x = as_real(input);
  const Expr shift = safe_shift(reduce(x, Combine::max, axes));
  return log(sum(exp(x - shift), axes)) + shift;
}

template <Combine combine>
Expr running_total(Op& op) {
  Expr x = widen(op.input(0));
  const Dims given = op.constant_integers(1);
  if (given.size() != 1) ir::fail_shape("there must be one axis, not {}", given.size());
  const int64_t axis = x.axis(given[0]);
  const bool backwards = op.flag("reverse");
  if (backwards) x = reverse(x, axis);
  if (op.flag("exclusive")) {
    Extents before(x.rank());
    before[axis] = 1;
    const Expr delayed = pad(x, before, Extents(x.rank()), combine == Combine::add ? 0 : 1);
    x = slice(delayed, axis, 0, x.extent(axis));
  }
  const Expr totals = make(ir::Cumulative{combine, axis}, {x});
  return cast(backwards ? reverse(totals, axis) : totals, op.input(0).dtype());
}

// No one shift suits every prefix, so this is a loop.
Expr running_log_sum_exp(Op& op) {
  const Expr input = real_input(op, 0);
  const int64_t axis = input.axis(op.integer("axis", 0));
  const Expr x = move_axis(cast(input, DType::f64), axis, 0);
  const Expr nothing = full(op.builder(), x.dtype(), extents_between(x, 1, x.rank()), -infinity);
  const Exprs results =
      repeat(op.builder(), x.extent(0), {nothing}, [&](const Extent& i, const Exprs& carried) {
        const Expr row = index(x, 0, i);
        const Expr high = maximum(carried[0], row);
        const Expr total = high + softplus(minimum(carried[0], row) - safe_shift(high));
        return Exprs{total, total};
      });
  return cast(move_axis(results[1], 0, axis), input.dtype());
}

}  // namespace

std::span<const Operator> reduction_operators() {
  static constexpr Operator table[] = {
      {"CumProd", 26, running_total<Combine::mul>},
      {"CumSum", 11, running_total<Combine::add>},
      {"LogCumSumExp", 29, running_log_sum_exp},
      {"ReduceL1", 1, reduce_with<l1_norm>},
      {"ReduceL2", 1, reduce_with<l2_norm>},
      {"ReduceLogSum", 1, reduce_with<log_sum>},
      {"ReduceLogSumExp", 1, reduce_with<log_sum_exp>},
      {"ReduceMax", 1, reduce_with<combined<Combine::max>>},
      {"ReduceMean", 1, reduce_mean},
      {"ReduceMin", 1, reduce_with<combined<Combine::min>>},
      {"ReduceProd", 1, reduce_with<combined<Combine::mul>>},
      {"ReduceSum", 1, reduce_with<ir::sum, 13>},
      {"ReduceSumSquare", 1, reduce_with<sum_of_squares>},
  };
  return table;
}

}  // namespace ringlet::onnx
