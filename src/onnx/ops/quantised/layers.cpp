// ONNX Runtime's QLinear operators. Each is a standard operator between a dequantisation of its
// inputs and a quantisation of its result, and fusion makes the three one pass over memory.
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/quantised/quantisation.hpp"

namespace ringlet::onnx {
namespace {

// Input number `index`, whose scale and optional zero point are the next two, as f32.
Expr dequantised_input(const Op& op, size_t index) {
  Expr x = cast(op.input(index), DType::f32);
  if (op.has_input(index + 2)) x = x - cast(as_scalar(op.input(index + 2)), DType::f32);
  return x * as_scalar(op.input(index + 1));
}

// Quantises by the scale that is input number `index`, and the optional zero point after it.
Expr quantised_output(const Op& op, const Expr& y, size_t index, DType dtype) {
  if (!is_integer(dtype)) fail(ErrorKind::invalid_model, "the codes cannot be {}", dtype);
  const Expr zero_point = op.has_input(index + 1) ? as_scalar(op.input(index + 1)) : Expr();
  return to_integer(y / as_scalar(op.input(index)), zero_point, dtype);
}

// The standard operator whose name follows "QLinear", with the attributes that the two share.
Expr apply_twin(const Op& op, Exprs inputs) {
  std::vector<Attribute> shared;
  for (const Attribute& attribute : op.node().attributes) {
    if (attribute.name == "channels_last" || attribute.name == "axes") continue;
    op.ignore(attribute.name);
    shared.push_back(attribute);
  }
  const std::string name = op.node().op_type.substr(std::string_view("QLinear").size());
  return call_operator(op, name, std::move(inputs), std::move(shared))[0];
}

Expr qlinear_unary(Op& op) {
  return quantised_output(op, apply_twin(op, {dequantised_input(op, 0)}), 3, op.input(0).dtype());
}

Expr qlinear_binary(Op& op) {
  const Expr y = apply_twin(op, {dequantised_input(op, 0), dequantised_input(op, 3)});
  return quantised_output(op, y, 6, op.input(0).dtype());
}

Expr qlinear_pool(Op& op) {
  if (!op.flag("channels_last")) return qlinear_unary(op);
  const Expr y = channels_last(apply_twin(op, {channels_first(dequantised_input(op, 0))}));
  return quantised_output(op, y, 3, op.input(0).dtype());
}

Expr qlinear_reduce_mean(Op& op) {
  const Expr axes = vector_of(op.builder(), ir::shape_of(op.integers("axes", Dims())));
  const Expr y = apply_twin(op, {dequantised_input(op, 0), axes});
  return quantised_output(op, y, 3, op.input(0).dtype());
}

// An attribute says which opset's Softmax this is.
Expr qlinear_softmax(Op& op) {
  const Expr x = dequantised_input(op, 0);
  const int64_t axis = x.axis(op.integer("axis", -1));
  const Expr y = make(ir::Softmax{axis}, {op.integer("opset") < 13 ? flattened_from(x, axis) : x});
  return quantised_output(op, reshape(y, x.shape()), 3, op.input(0).dtype());
}

Expr qlinear_where(Op& op) {
  const Expr y = select(op.input(0), dequantised_input(op, 1), dequantised_input(op, 4));
  return quantised_output(op, y, 7, op.input(1).dtype());
}

// The parts are requantised first, so that only bytes are moved.
Expr qlinear_concat(Op& op) {
  Exprs parts;
  for (size_t index = 2; index < op.input_count(); index += 3) {
    parts.push_back(quantised_output(op, dequantised_input(op, index), 0, op.input(1).dtype()));
  }
  return apply_twin(op, parts);
}

}  // namespace

std::span<const Operator> quantised_layer_operators() {
  static constexpr Operator table[] = {
      {"QLinearAdd", 1, qlinear_binary, "com.microsoft"},
      {"QLinearAveragePool", 1, qlinear_pool, "com.microsoft"},
      {"QLinearConcat", 1, qlinear_concat, "com.microsoft"},
      {"QLinearGlobalAveragePool", 1, qlinear_pool, "com.microsoft"},
      {"QLinearLeakyRelu", 1, qlinear_unary, "com.microsoft"},
      {"QLinearMul", 1, qlinear_binary, "com.microsoft"},
      {"QLinearReduceMean", 1, qlinear_reduce_mean, "com.microsoft"},
      {"QLinearSigmoid", 1, qlinear_unary, "com.microsoft"},
      {"QLinearSoftmax", 1, qlinear_softmax, "com.microsoft"},
      {"QLinearWhere", 1, qlinear_where, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
