// Matrix products and convolutions of 8-bit tensors.
#include "ir/builder/integer_products.hpp"
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"
#include "onnx/ops/quantised/quantisation.hpp"

namespace ringlet::onnx {
namespace {

// Quantises i32 sums that are in units of `scale`. The output's own scale is input number `index`,
// and its zero point is the next.
Expr requantise(const Op& op, const Expr& sums, const Expr& scale, size_t index) {
  const Expr zero_point = as_scalar(op.input(index + 1));
  if (!is_integer(zero_point.dtype())) {
    fail(ErrorKind::unsupported, "a quantised product cannot give {}", zero_point.dtype());
  }
  const Expr multiplier = scale / widen(as_scalar(op.input(index)));
  return to_integer(cast(sums, DType::f32) * multiplier, zero_point, zero_point.dtype());
}

// Matrices --------------------------------------------------------------------------------------

constexpr int64_t by_row = -2;
constexpr int64_t by_column = -1;

// A scale or zero point for the rows or the columns of a matrix, or of a stack of them.
Expr matrix_parameter(const Expr& parameter, const Expr& matrix, int64_t axis) {
  if (!parameter) return {};
  if (matrix.rank() < 2) return as_scalar(parameter);
  if (parameter.rank() < 2) return per_axis(parameter, matrix, axis);
  Shape shape = matrix.shape();
  shape[matrix.axis(axis == by_row ? by_column : by_row)] = 1;
  return broadcast_to(parameter, shape);
}

Expr product_sums(const Expr& a, const Expr& a_zero, const Expr& b, const Expr& b_zero) {
  return ir::integer_matmul({a, matrix_parameter(a_zero, a, by_row)},
                            {b, matrix_parameter(b_zero, b, by_column)});
}

// The f32 value of one unit of those sums.
Expr product_scale(const Expr& a, const Expr& a_scale, const Expr& b, const Expr& b_scale) {
  const Expr scale =
      matrix_parameter(widen(a_scale), a, by_row) * matrix_parameter(widen(b_scale), b, by_column);
  // The product with a vector lacks that vector's axis.
  if (scale.rank() < 2 || (a.rank() > 1 && b.rank() > 1)) return scale;
  return squeeze(scale, {a.rank() == 1 ? by_row : by_column});
}

Expr plus_bias(const Expr& y, const Expr& bias) {
  return bias ? y + per_axis(widen(bias), y, by_column) : y;
}

Expr matmul_integer(Op& op) {
  return product_sums(op.input(0), op.optional_input(2), op.input(1), op.optional_input(3));
}

Expr qlinear_matmul(Op& op) {
  const Expr a = op.input(0);
  const Expr b = op.input(3);
  const Expr sums = product_sums(a, op.input(2), b, op.input(5));
  return requantise(op, sums, product_scale(a, op.input(1), b, op.input(4)), 6);
}

Expr matmul_integer_to_float(Op& op) {
  const Expr a = op.input(0);
  const Expr b = op.input(1);
  const Expr sums = product_sums(a, op.optional_input(4), b, op.optional_input(5));
  const Expr y = cast(sums, DType::f32) * product_scale(a, op.input(2), b, op.input(3));
  return cast(plus_bias(y, op.optional_input(6)), op.input(2).dtype());
}

Expr dynamic_quantize_matmul(Op& op) {
  const Exprs a = call_operator(op, "DynamicQuantizeLinear", {op.input(0)});
  const Expr b = op.input(1);
  const Expr sums = product_sums(a[0], a[2], b, op.optional_input(3));
  const Expr y = cast(sums, DType::f32) * product_scale(a[0], a[1], b, op.input(2));
  return plus_bias(y, op.optional_input(4));
}

Expr quantised_gemm(Op& op) {
  const auto matrix = [&](size_t index, std::string_view what, std::string_view flag) {
    const Expr x = ranked_input(op, index, 2, what);
    return op.flag(flag) ? transpose(x, {1, 0}) : x;
  };
  const Expr a = matrix(0, "A", "transA");
  const Expr b = matrix(3, "B", "transB");
  Expr sums = product_sums(a, op.input(2), b, op.input(5));
  if (op.has_input(6)) sums = sums + broadcast_to(op.input(6), sums.shape());
  const Expr scale = product_scale(a, op.input(1) * op.real("alpha", 1), b, op.input(4));
  return op.has_input(7) ? requantise(op, sums, scale, 7) : cast(sums, DType::f32) * scale;
}

// Convolutions ----------------------------------------------------------------------------------

// Takes ONNX's layout, and gives channels-last sums.
Expr convolution_sums(const Op& op, const Expr& input, const Expr& input_zero, const Expr& weights,
                      const Expr& weights_zero) {
  const int64_t groups = count_attribute(op, "group", 1);
  equal_part(op.builder(), weights.extent(0), groups, "the filter's first extent");
  const Shape planes = spatial_shape(input);
  const Expr x = require_shape(input, joined({input.extent(0), weights.extent(1) * groups}, planes),
                               "the input");
  const Sliding sliding = Sliding::over(op, planes, kernel_of(op, weights));
  for (const Extent& count : sliding.output) {
    op.builder().require(less(0, count), "the input ", x.shape(), " is too small for the filter ",
                         weights.shape());
  }
  const Expr zero_by_filter =
      weights_zero ? per_axis(weights_zero, move_axis(weights, 0, -1), -1) : Expr();
  return ir::integer_conv({sliding.window(), groups}, sliding.after,
                          {channels_last(x), input_zero ? as_scalar(input_zero) : Expr()},
                          {channels_last(weights), zero_by_filter});
}

Expr conv_integer(Op& op) {
  return channels_first(
      convolution_sums(op, op.input(0), op.optional_input(2), op.input(1), op.optional_input(3)));
}

Expr qlinear_conv(Op& op) {
  const bool is_channels_last = op.flag("channels_last");
  const Expr x = is_channels_last ? channels_first(op.input(0)) : op.input(0);
  const Expr sums = plus_bias(convolution_sums(op, x, op.input(2), op.input(3), op.input(5)),
                              op.optional_input(8));
  const Expr y = requantise(op, sums, as_scalar(op.input(1)) * per_axis(op.input(4), sums, -1), 6);
  return is_channels_last ? y : channels_first(y);
}

}  // namespace

std::span<const Operator> quantised_product_operators() {
  static constexpr Operator table[] = {
      {"ConvInteger", 10, conv_integer},
      {"MatMulInteger", 10, matmul_integer},
      {"QLinearConv", 10, qlinear_conv},
      {"QLinearMatMul", 10, qlinear_matmul},
      {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul, "com.microsoft"},
      {"MatMulIntegerToFloat", 1, matmul_integer_to_float, "com.microsoft"},
      {"QGemm", 1, quantised_gemm, "com.microsoft"},
      {"QLinearConv", 1, qlinear_conv, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
