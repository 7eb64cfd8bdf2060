#include "passes/quantise/codes.hpp"

#include <cmath>

#include "ir/builder/integer_products.hpp"
#include "passes/operation.hpp"
#include "support/element.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// If `value` is `x op number`, steps to x.
std::optional<double> strip_number(const Value*& value, ScalarOp op) {
  const std::optional<Arguments> arguments = match(value, op);
  if (!arguments) return {};
  const auto& [x, other] = *arguments;
  if (x.value == nullptr || x.value->shape() != value->shape() || !other.number) return {};
  value = x.value;
  return other.number;
}

// The operand of a map that does just `op` to it.
Value* argument_of_unary(const Value* value, ScalarOp op) {
  const Map* map = value->made_by<Map>();
  if (map == nullptr || map->formula.code.size() != 2 || map->formula.code.back().op != op ||
      map->formula.code.front().op != ScalarOp::operand) {
    return nullptr;
  }
  Value* operand = value->producer()->operand(map->formula.code.front().integer);
  return operand->shape() == value->shape() ? operand : nullptr;
}

std::optional<Conversion> checked_conversion(const Value* from, Quantisation by) {
  const bool is_sound = by.zero == std::floor(by.zero) && lowest(by.dtype) <= by.zero &&
                        by.zero <= highest(by.dtype) && 0x1p-60 < by.scale && by.scale < 0x1p60;
  if (!is_sound) return {};
  return Conversion{const_cast<Value*>(from), by};
}

}  // namespace

Expr Quantisation::quantise(const Expr& x) const {
  return cast(clamp(round(x / scale) + zero, lowest(dtype), highest(dtype)), dtype);
}

Expr Quantisation::dequantise(const Expr& codes) const {
  return (cast(codes, DType::f32) - zero) * scale;
}

std::optional<Conversion> match_quantise(const Value* codes) {
  const DType dtype = codes->dtype();
  const Value* x = is_code_type(dtype) ? argument_of_unary(codes, ScalarOp::cast) : nullptr;
  if (x == nullptr || strip_number(x, ScalarOp::min) != highest(dtype) ||
      strip_number(x, ScalarOp::max) != lowest(dtype)) {
    return {};
  }
  const double zero = strip_number(x, ScalarOp::add).value_or(0);
  x = argument_of_unary(x, ScalarOp::round);
  const std::optional<double> scale = x != nullptr ? strip_number(x, ScalarOp::div) : std::nullopt;
  return scale ? checked_conversion(x, {dtype, zero, *scale}) : std::nullopt;
}

std::optional<Conversion> match_dequantise(const Value* x) {
  const std::optional<double> scale = strip_number(x, ScalarOp::mul);
  if (!scale) return {};
  const double zero = strip_number(x, ScalarOp::sub).value_or(0);
  const Value* codes = argument_of_unary(x, ScalarOp::cast);
  if (codes == nullptr || !is_code_type(codes->dtype())) return {};
  return checked_conversion(codes, {codes->dtype(), zero, *scale});
}

}  // namespace ringlet::passes
