// Linear quantisation: for a whole tensor, for each position on an axis, or for each block.
#include "onnx/ops/quantised/quantisation.hpp"

#include "ir/builder/integer_products.hpp"
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"
#include "support/element.hpp"

namespace ringlet::onnx {
namespace {

// One value for each block along an axis of `x`, repeated to the shape of `x`.
Expr per_block(const Expr& parameter, const Expr& x, int64_t axis, int64_t block_size) {
  const Extent& length = x.extent(axis);
  const Extent block = length.is_constant() ? clamp(length, 1, block_size) : block_size;
  Shape shape = x.shape();
  shape[axis] = ceil_div(length, block);
  const Expr blocks =
      unsqueeze(require_shape(parameter, shape, "a scale or zero point"), {axis + 1});
  Shape spread = blocks.shape();
  spread[axis + 1] = block;
  shape[axis] = shape[axis] * block;
  return slice(reshape(broadcast_to(blocks, spread), shape), axis, 0, length);
}

// Input number `index` of a QuantizeLinear or DequantizeLinear, converted and fitted to input 0.
Expr parameter_input(const Op& op, size_t index, DType dtype) {
  const Expr x = op.input(0);
  const Expr parameter = cast(op.input(index), dtype);
  const int64_t axis = op.integer("axis", 1);
  const int64_t block_size = op.integer("block_size", 0);
  require_length(op.builder(), block_size, "block_size");
  if (block_size == 0 || parameter.rank() == 0) return per_axis(parameter, x, axis);
  return per_block(parameter, x, x.axis(axis), block_size);
}

Expr quantize(Op& op) {
  const DType implied = op.has_input(2) ? op.input(2).dtype() : DType::u8;
  const DType dtype = op.dtype("output_dtype", implied);
  if (op.has_input(2) && dtype != implied) {
    fail(ErrorKind::invalid_model, "the zero point is {}, but the output is {}", implied, dtype);
  }
  const DType scale = op.input(1).dtype();
  const DType precision =
      op.dtype("precision", is_float(scale) && bit_width(scale) > 8 ? scale : DType::f32);
  const Expr scaled = as_real(cast(op.input(0), precision) / parameter_input(op, 1, precision));
  const Expr zero_point = op.has_input(2) ? parameter_input(op, 2, scaled.dtype()) : Expr();
  const bool saturate = op.flag("saturate", true);
  if (is_integer(dtype)) return to_integer(scaled, zero_point, dtype);
  return convert(zero_point ? scaled + zero_point : scaled, dtype, saturate);
}

// The builder would compute a small layer's weights at once, and its product could then not be done
// in integers. So this cast waits for the passes.
Expr codes_as_floats(const Expr& codes) {
  if (!ir::is_code_type(codes.dtype()) || codes.rank() < 2) return cast(codes, DType::f32);
  ir::Formula formula;
  formula.append({ScalarOp::cast, DType::f32, {formula.operand(0, codes.dtype())}});
  ir::Builder& builder = codes.builder();
  return {builder, builder.insert(ir::Map{formula, codes.shape()}, {codes.value()}).result()};
}

Expr dequantize(Op& op) {
  const DType dtype = op.dtype("output_dtype", op.input(1).dtype());
  Expr x = codes_as_floats(op.input(0));
  if (op.has_input(2)) x = x - parameter_input(op, 2, DType::f32);
  return cast(x * parameter_input(op, 1, DType::f32), dtype);
}

Exprs dynamic_quantize(Op& op) {
  const Expr x = real_input(op, 0);
  const Dims axes = all_axes(x.rank());
  const Expr low = minimum(as_scalar(reduce(x, Combine::min, axes)), 0);
  const Expr high = maximum(as_scalar(reduce(x, Combine::max, axes)), 0);
  const Expr scale = select(equal(low, high), 1, (high - low) / highest(DType::u8));
  const Expr zero_point = to_integer(-low / scale, {}, DType::u8);
  return {to_integer(x / scale, zero_point, DType::u8), scale, zero_point};
}

}  // namespace

Expr per_axis(const Expr& parameter, const Expr& x, int64_t axis) {
  const bool has_axis = -x.rank() <= axis && axis < x.rank();
  if (parameter.size() == 1 || (!has_axis && x.rank() <= 1)) return as_scalar(parameter);
  require_rank(parameter, 1, "a scale or zero point for one axis");
  Shape shape(x.rank() - x.axis(axis), 1);
  shape[0] = x.extent(axis);
  return reshape(broadcast_to(parameter, {x.extent(axis)}), shape);
}

Expr to_integer(const Expr& scaled, const Expr& zero_point, DType dtype) {
  const Expr rounded = round(scaled);
  const Expr shifted = zero_point ? rounded + cast(zero_point, scaled.dtype()) : rounded;
  return cast(clamp(shifted, lowest(dtype), highest(dtype)), dtype);
}

std::span<const Operator> quantisation_operators() {
  static constexpr Operator table[] = {
      {"DequantizeLinear", 10, dequantize},
      {"DynamicQuantizeLinear", 11, dynamic_quantize},
      {"QuantizeLinear", 10, quantize},
      {"DequantizeLinear", 1, dequantize, "com.microsoft"},
      {"QuantizeLinear", 1, quantize, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
