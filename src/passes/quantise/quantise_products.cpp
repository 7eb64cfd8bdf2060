// Multiplies 8-bit codes as they are, where a model dequantises both operands of a product.
//
//   %a = map (cast<f32>(%x) - 3) * 0.1          %p = conv %x, %w  : i32
//   %b = map cast<f32>(%w) * %s           =>    %y = map cast<f32>(%p - 3 * sum(%w)) * (0.1 * %s)
//   %y = conv %a, %b
//
// Whatever quantises the result again is elementwise, and later becomes the product's epilogue.
#include <algorithm>
#include <cmath>

#include "ir/builder/integer_products.hpp"
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "support/element.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// This many products of distances between codes fit an i32.
constexpr int64_t max_summed_codes = 1 << 15;

// A constant that broadcasts with the codes: one number, or one for each position on an axis.
struct Parameter {
  std::vector<double> numbers{0};
  int64_t axis = -1;  // Counted from the last, which is 0. Negative for one number.
};

// (codes - zero) * scale, seen through some views.
struct Dequantised {
  Value* codes = nullptr;
  Parameter zero, scale;
  std::vector<const Node*> views;  // In running order.
};

std::optional<Parameter> match_parameter(const Argument& argument) {
  if (argument.number) return Parameter{{*argument.number}};
  const Tensor* tensor = constant_of(argument.value);
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  if (tensor->size() == 1) return Parameter{tensor->reals()};
  const auto axis = std::find(tensor->shape.rbegin(), tensor->shape.rend(), tensor->size());
  if (axis == tensor->shape.rend()) return std::nullopt;
  return Parameter{tensor->reals(), axis - tensor->shape.rbegin()};
}

// Follows the parameter's axis through a view. False if it is lost.
bool follow_view(Parameter& parameter, const Node& view) {
  if (parameter.axis < 0) return true;
  const auto* transpose = view.as<Transpose>();
  if (transpose == nullptr) return false;
  const Dims& order = transpose->permutation;
  const int64_t before = std::ssize(order) - 1 - parameter.axis;
  parameter.axis = std::find(order.rbegin(), order.rend(), before) - order.rbegin();
  return true;
}

bool are_codes(const Parameter& parameter, DType dtype) {
  return std::ranges::all_of(parameter.numbers, [&](double number) {
    return number == std::floor(number) && lowest(dtype) <= number && number <= highest(dtype);
  });
}

// The product of two such scales is a normal f32.
bool are_scales(const Parameter& parameter) {
  return std::ranges::all_of(parameter.numbers, [](double number) {
    return 0x1p-60 < std::abs(number) && std::abs(number) < 0x1p60;
  });
}

// Takes `value op constant` apart, and returns the value. Without that form it changes nothing.
Value* strip_parameter(Value* value, ScalarOp op, Parameter& parameter) {
  const std::optional<Arguments> arguments = match(value, op);
  if (!arguments || (*arguments)[0].value == nullptr) return value;
  std::optional<Parameter> found = match_parameter((*arguments)[1]);
  if (!found) return value;
  parameter = std::move(*found);
  return (*arguments)[0].value;
}

std::optional<Dequantised> match_dequantised(Value* value) {
  Dequantised x{.scale = {{1}}};
  while (value->producer() != nullptr && value->producer()->traits().has(Traits::view)) {
    x.views.push_back(value->producer());
    value = value->producer()->operand(0);
  }
  std::ranges::reverse(x.views);
  Value* distances = strip_parameter(value, ScalarOp::mul, x.scale);
  const auto converted = match(strip_parameter(distances, ScalarOp::sub, x.zero), ScalarOp::cast);
  x.codes = converted ? (*converted)[0].value : nullptr;
  if (x.codes == nullptr || x.codes->shape() != value->shape()) return std::nullopt;

  const DType dtype = x.codes->dtype();
  if (!is_code_type(dtype)) return std::nullopt;
  if (!are_codes(x.zero, dtype) || !are_scales(x.scale)) return std::nullopt;
  for (const Node* view : x.views) {
    if (!follow_view(x.zero, *view) || !follow_view(x.scale, *view)) return std::nullopt;
  }
  return x;
}

bool varies_only_on(const Dequantised& x, int64_t axis) {
  return (x.zero.axis < 0 || x.zero.axis == axis) && (x.scale.axis < 0 || x.scale.axis == axis);
}

Expr parameter_constant(Builder& builder, const Parameter& parameter, DType dtype) {
  const Dims shape = parameter.axis < 0 ? Dims() : Dims{std::ssize(parameter.numbers)};
  return constant(builder, Tensor::of_reals(dtype, shape, parameter.numbers));
}

Quantised codes_of(Builder& builder, const Dequantised& x) {
  Value* codes = x.codes;
  for (const Node* view : x.views) codes = builder.add(view->op, {codes});
  return {{builder, codes}, parameter_constant(builder, x.zero, codes->dtype())};
}

// How far the last window reaches past the input, on each spatial axis.
Extents padding_after(const Node& node) {
  const Window& window = node.as<Conv>()->window;
  Extents after;
  for (size_t axis = 0; axis < window.output.size(); ++axis) {
    const Extent last_tap = (node.operand(1)->shape()[axis + 1] - 1) * window.dilations[axis];
    const Extent last = (window.output[axis] - 1) * window.strides[axis] + last_tap;
    after.push_back(max(last + 1 - window.before[axis] - node.operand(0)->shape()[axis + 1], 0));
  }
  return after;
}

bool suits_integers(const Node& node) {
  const Shape& weights = node.operand(1)->shape();
  if (const auto* conv = node.as<Conv>()) {
    return conv->epilogue.empty() &&
           product(std::span(weights).subspan(1)).range().high <= max_summed_codes;
  }
  return node.as<MatMul>()->epilogue.empty() &&
         weights[weights.size() - 2].range().high <= max_summed_codes;
}

void quantise_product(Node& node) {
  const std::optional<Dequantised> x = match_dequantised(node.operand(0));
  if (!x || !varies_only_on(*x, -1) || !suits_integers(node)) return;
  const std::optional<Dequantised> weights = match_dequantised(node.operand(1));
  const auto* conv = node.as<Conv>();
  const int64_t output_axis = conv != nullptr ? node.operand(1)->rank() - 1 : 0;
  if (!weights || !varies_only_on(*weights, output_axis)) return;

  Builder builder = builder_before(node);
  const Quantised a = codes_of(builder, *x);
  const Quantised b = codes_of(builder, *weights);
  const Expr sums =
      conv != nullptr ? integer_conv(*conv, padding_after(node), a, b) : integer_matmul(a, b);
  Parameter scale = weights->scale;
  for (double& number : scale.numbers) number *= x->scale.numbers[0];
  const Expr result = cast(sums, DType::f32) * parameter_constant(builder, scale, DType::f32);
  replace_node(node, result.value(), result.value()->producer());
}

}  // namespace

void quantise_products(Function& function) {
  walk(function, [](Node& node) {
    if (node.is<MatMul>() || node.is<Conv>()) quantise_product(node);
  });
}

}  // namespace ringlet::passes
