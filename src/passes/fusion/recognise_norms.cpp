// Finds layer norms and RMS norms that an exporter has spelt out.
//
//   %d = %x - mean(%x)
//   %n = %d / sqrt(mean(%d * %d) + 1e-5)     =>     %y = layer_norm %x, %scale, %bias
//   %y = %n * %scale + %bias
//
// The bare norm is found first, with a scale of 1 and a bias of -0, which change no number. It
// then absorbs the real ones.
#include <cmath>

#include "ir/builder/expr.hpp"
#include "passes/layout/axes.hpp"
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "support/element.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Each matcher takes null, and gives null or nothing if the value does not have its form.

// x in mean(x), over the last axis.
Value* match_mean(const Value* value) {
  const std::optional<Scaled> scaled = match_scale(value);
  const Reduce* sum = scaled ? scaled->value->made_by<Reduce>() : nullptr;
  if (sum == nullptr || sum->combine != Combine::add) return nullptr;
  Value* x = scaled->value->producer()->operand(0);
  if (sum->axes != Dims{x->rank() - 1}) return nullptr;
  const auto count = static_cast<double>(x->shape().back().constant().value_or(0));
  return std::abs(scaled->factor * count - 1) < 0x1p-23 ? x : nullptr;
}

// x in x - mean(x).
Value* match_centred(const Value* value) {
  const std::optional<Arguments> difference = match(value, ScalarOp::sub);
  if (!difference) return nullptr;
  Value* x = (*difference)[0].value;
  return x != nullptr && match_mean((*difference)[1].value) == x && x->type == value->type
             ? x
             : nullptr;
}

// epsilon in mean(x * x) + epsilon.
std::optional<double> match_variance(const Value* value, const Value* x) {
  const std::optional<Arguments> sum = match(value, ScalarOp::add);
  const auto square = match(sum ? match_mean((*sum)[0].value) : nullptr, ScalarOp::mul);
  if (!square || (*square)[0].value != x || (*square)[1].value != x) return std::nullopt;
  return (*sum)[1].number;
}

// epsilon in sqrt(mean(x * x) + epsilon).
std::optional<double> match_deviation(const Value* value, const Value* x) {
  if (const auto power = match(value, ScalarOp::pow); power && (*power)[1].number == 0.5) {
    return match_variance((*power)[0].value, x);
  }
  const std::optional<Arguments> root = match(value, ScalarOp::sqrt);
  return root ? match_variance((*root)[0].value, x) : std::nullopt;
}

// epsilon in 1 / sqrt(mean(x * x) + epsilon).
std::optional<double> match_inverse_deviation(const Value* value, const Value* x) {
  if (const auto power = match(value, ScalarOp::pow); power && (*power)[1].number == -0.5) {
    return match_variance((*power)[0].value, x);
  }
  const std::optional<Arguments> quotient = match(value, ScalarOp::div);
  if (!quotient || (*quotient)[0].number != 1) return std::nullopt;
  return match_deviation((*quotient)[1].value, x);
}

bool replace_with_norm(Node& node, Value* x, std::optional<double> epsilon) {
  if (!epsilon || x == nullptr || x->type != node.result()->type) return false;
  Value* uncentred = match_centred(x);
  Builder builder = builder_before(node);
  const Shape row{x->shape().back()};
  Value* norm =
      builder.add(LayerNorm{*epsilon, uncentred != nullptr},
                  {uncentred != nullptr ? uncentred : x, full(builder, DType::f32, row, 1).value(),
                   full(builder, DType::f32, row, -0.0).value()});
  replace_node(node, norm, norm->producer());
  return true;
}

bool recognise_bare_norm(Node& node) {
  if (const std::optional<Arguments> quotient = match(node.result(), ScalarOp::div)) {
    const auto& [x, deviation] = *quotient;
    return replace_with_norm(node, x.value, match_deviation(deviation.value, x.value));
  }
  const std::optional<Arguments> product = match(node.result(), ScalarOp::mul);
  if (!product) return false;
  Value* a = (*product)[0].value;
  Value* b = (*product)[1].value;
  return replace_with_norm(node, a, match_inverse_deviation(b, a)) ||
         replace_with_norm(node, b, match_inverse_deviation(a, b));
}

bool is_filled_with(const Value* value, double number) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->size() == 0) return false;
  return (tensor->size() == 1 || tensor->strides[0] == 0) &&
         load_real(tensor->dtype, tensor->data) == number;
}

// Folds `norm * vector` or `norm + vector` into a norm that does nothing yet from there on.
bool absorb_vector(Node& node, ScalarOp op, const Value* normalised, Value* vector) {
  if (normalised == nullptr || vector == nullptr || sole_user(normalised) != &node) return false;
  if (normalised->made_by<LayerNorm>() == nullptr) return false;
  const Node& norm = *normalised->producer();
  const Shape row{normalised->shape().back()};
  if (vector == normalised || normalised->type != node.result()->type) return false;
  if (vector->rank() == 0 || vector->shape() != with_rank(row, vector->rank())) return false;
  const bool scales = op == ScalarOp::mul;
  if (!is_filled_with(norm.operand(2), 0)) return false;
  if (scales && !is_filled_with(norm.operand(1), 1)) return false;

  Builder builder = builder_before(node);
  builder.origins = norm.origins;
  Values operands = norm.operands();
  operands[scales ? 1 : 2] = builder.add(Reshape{row}, {vector});
  Value* result = builder.add(norm.op, std::move(operands));
  replace_node(node, result, result->producer());
  return true;
}

bool absorb_scale_or_bias(Node& node) {
  for (const ScalarOp op : {ScalarOp::mul, ScalarOp::add}) {
    if (const std::optional<Arguments> arguments = match(node.result(), op)) {
      const auto& [a, b] = *arguments;
      return absorb_vector(node, op, a.value, b.value) || absorb_vector(node, op, b.value, a.value);
    }
  }
  return false;
}

}  // namespace

void recognise_norms(Function& function) {
  walk(function, [](Node& node) {
    if (node.is<Map>() && !recognise_bare_norm(node)) absorb_scale_or_bias(node);
  });
}

}  // namespace ringlet::passes
