// Elementwise arithmetic, comparisons and logic.
#include <cmath>
#include <limits>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

template <ScalarOp function>
Expr unary(Op& op) {
  return ir::apply(function, {op.input(0)});
}

template <ScalarOp function>
Expr real_unary(Op& op) {
  return ir::apply(function, {real_input(op, 0)});
}

template <ScalarOp function>
Expr binary(Op& op) {
  return ir::apply(function, {op.input(0), op.input(1)});
}

template <ScalarOp function>
Expr swapped(Op& op) {
  return ir::apply(function, {op.input(1), op.input(0)});
}

template <ScalarOp function>
Expr variadic(Op& op) {
  Expr result = op.input(0);
  for (const Expr& x : op.inputs(1)) result = abbreviated(ir::apply(function, {result, x}));
  return result;
}

Expr average(Op& op) {
  const Expr first = real_input(op, 0);
  Expr total = widen(first);
  for (const Expr& x : op.inputs(1)) total = abbreviated(total + widen(x));
  return cast(total / op.input_count(), first.dtype());
}

Expr reciprocal(Op& op) { return 1 / real_input(op, 0); }

Expr error_function(Op& op) {
  const Expr x = op.input(0);
  return cast(erf(as_real(x)), x.dtype());
}

// Here and in Log1p, the quotient cancels the error of rounding a number that is close to 1.
Expr exp_minus_one(Op& op) {
  const Expr input = real_input(op, 0);
  const Expr x = widen(input);
  const Expr power = exp(x);
  const Expr near_zero = select(equal(power, 1), x, (power - 1) * (x / log(power)));
  return cast(select(abs(x) < 1, near_zero, power - 1), input.dtype());
}

Expr log_of_one_plus(Op& op) {
  const Expr input = real_input(op, 0);
  const Expr x = widen(input);
  const Expr total = x + 1;
  const Expr near_zero = select(equal(total, 1), x, log(total) * (x / (total - 1)));
  return cast(select(abs(x) < 1, near_zero, log(total)), input.dtype());
}

Expr constant_power(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return constant_power(x * x, 2);
  if (exponent == -1) return 1 / x;
  return pow(x, exponent);
}

Expr power(Op& op) {
  const Expr base = op.input(0);
  const Expr exponent = op.input(1);
  const auto number = constant_number(exponent);
  // A larger integer might lose its last bit, and so the result its sign, in an f32.
  const bool is_modest = number && std::abs(*number) <= 0x1p24;
  if (is_modest && is_float(base.dtype()) && exponent.rank() <= base.rank()) {
    return cast(constant_power(widen(base), *number), base.dtype());
  }
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  if (widen(base).dtype() == widen(exponent).dtype()) {
    return cast(pow(widen(base), widen(exponent)), base.dtype());
  }
  const bool are_integers = is_integer(base.dtype()) && is_integer(exponent.dtype());
  const DType common = are_integers ? DType::i64 : DType::f64;
  return cast(pow(cast(base, common), cast(exponent, common)), base.dtype());
}

Expr modulo(Op& op) {
  return ir::apply(op.flag("fmod") ? ScalarOp::rem : ScalarOp::mod, {op.input(0), op.input(1)});
}

Expr bit_shift(Op& op) {
  if (!op.has("direction")) fail(ErrorKind::invalid_model, "the direction is missing");
  const bool left = op.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return ir::apply(left ? ScalarOp::shift_left : ScalarOp::shift_right, {op.input(0), op.input(1)});
}

Expr is_nan(Op& op) {
  const Expr x = widen(real_input(op, 0));
  return ~equal(x, x);
}

// A 16-bit float is compared as it is, which has it rounded, so that an overflow shows.
Expr is_infinite(Op& op) {
  const Expr input = real_input(op, 0);
  const Expr x = bit_width(input.dtype()) < 16 ? widen(input) : input;
  const bool negative = op.flag("detect_negative", true);
  const bool positive = op.flag("detect_positive", true);
  if (negative && positive) return equal(abs(x), infinity);
  if (negative || positive) return equal(x, positive ? infinity : -infinity);
  return full(op.builder(), DType::boolean, x.shape(), 0);
}

Expr where(Op& op) { return select(op.input(0), op.input(1), op.input(2)); }

Expr clip(Op& op) {
  Expr x = op.input(0);
  if (op.opset() < 11) {
    constexpr double largest = std::numeric_limits<float>::max();
    return clamp(x, op.real("min", -largest), op.real("max", largest));
  }
  if (op.has_input(1)) x = maximum(x, as_scalar(op.input(1)));
  if (op.has_input(2)) x = minimum(x, as_scalar(op.input(2)));
  return x;
}

}  // namespace

std::span<const Operator> arithmetic_operators() {
  static constexpr Operator table[] = {
      {"Abs", 6, unary<ScalarOp::abs>},
      {"Acos", 7, real_unary<ScalarOp::acos>},
      {"Acosh", 9, real_unary<ScalarOp::acosh>},
      {"Add", 7, binary<ScalarOp::add>},
      {"And", 7, binary<ScalarOp::bit_and>},
      {"Asin", 7, real_unary<ScalarOp::asin>},
      {"Asinh", 9, real_unary<ScalarOp::asinh>},
      {"Atan", 7, real_unary<ScalarOp::atan>},
      {"Atanh", 9, real_unary<ScalarOp::atanh>},
      {"BitShift", 11, bit_shift},
      {"BitwiseAnd", 18, binary<ScalarOp::bit_and>},
      {"BitwiseNot", 18, unary<ScalarOp::bit_not>},
      {"BitwiseOr", 18, binary<ScalarOp::bit_or>},
      {"BitwiseXor", 18, binary<ScalarOp::bit_xor>},
      {"Ceil", 6, real_unary<ScalarOp::ceil>},
      {"Clip", 6, clip},
      {"Cos", 7, real_unary<ScalarOp::cos>},
      {"Cosh", 9, real_unary<ScalarOp::cosh>},
      {"Div", 7, binary<ScalarOp::div>},
      {"Equal", 7, binary<ScalarOp::equal>},
      {"Erf", 9, error_function},
      {"Exp", 6, real_unary<ScalarOp::exp>},
      {"Expm1", 29, exp_minus_one},
      {"Floor", 6, real_unary<ScalarOp::floor>},
      {"Greater", 7, swapped<ScalarOp::less>},
      {"GreaterOrEqual", 12, swapped<ScalarOp::less_equal>},
      {"IsInf", 10, is_infinite},
      {"IsNaN", 9, is_nan},
      {"Less", 7, binary<ScalarOp::less>},
      {"LessOrEqual", 12, binary<ScalarOp::less_equal>},
      {"Log", 6, real_unary<ScalarOp::log>},
      {"Log1p", 29, log_of_one_plus},
      {"Max", 6, variadic<ScalarOp::max>},
      {"Mean", 6, average},
      {"Min", 6, variadic<ScalarOp::min>},
      {"Mod", 10, modulo},
      {"Mul", 7, binary<ScalarOp::mul>},
      {"Neg", 6, unary<ScalarOp::neg>},
      {"Not", 1, unary<ScalarOp::bit_not>},
      {"Or", 7, binary<ScalarOp::bit_or>},
      {"Pow", 7, power},
      {"Reciprocal", 6, reciprocal},
      {"Round", 11, real_unary<ScalarOp::round>},
      {"Sign", 9, unary<ScalarOp::sign>},
      {"Sin", 7, real_unary<ScalarOp::sin>},
      {"Sinh", 9, real_unary<ScalarOp::sinh>},
      {"Sqrt", 6, real_unary<ScalarOp::sqrt>},
      {"Sub", 7, binary<ScalarOp::sub>},
      {"Sum", 6, variadic<ScalarOp::add>},
      {"Tan", 7, real_unary<ScalarOp::tan>},
      {"Where", 9, where},
      {"Xor", 7, binary<ScalarOp::bit_xor>},
  };
  return table;
}

}  // namespace ringlet::onnx
