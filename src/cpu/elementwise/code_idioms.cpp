#include "cpu/elementwise/code_idioms.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "ir/builder/integer_products.hpp"
#include "reference/reference.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

using ir::ScalarOp;

// If `index` is f32 arithmetic of this kind with a constant, steps to its other argument.
std::optional<float> strip_constant(const ir::Formula& formula, int32_t& index, ScalarOp op) {
  const ir::Instruction& instruction = formula.code[index];
  if (instruction.op != op || instruction.dtype != DType::f32) return {};
  const bool commutes = op != ScalarOp::sub && op != ScalarOp::div;
  for (int side = 0; side < (commutes ? 2 : 1); ++side) {
    const ir::Instruction& other = formula.code[instruction.arguments[1 - side]];
    if (other.op != ScalarOp::constant || std::isnan(other.real)) continue;
    index = instruction.arguments[side];
    return static_cast<float>(other.real);
  }
  return {};
}

// The number as a code of this type, counted from the lowest.
std::optional<int> code_from_lowest(float number, DType dtype) {
  if (number != std::floor(number) || number < lowest(dtype) || number > highest(dtype)) return {};
  return static_cast<int>(number - lowest(dtype));
}

// Products and quotients of a few of these and of codes are finite.
bool is_moderate_scale(float scale) {
  return 0x1p-30F < std::abs(scale) && std::abs(scale) < 0x1p30F;
}

// Moves into the coding any bounds on a number that is divided by `divisor` before it is coded.
void absorb_bounds(const ir::Formula& formula, CodeRounding& rounding, float divisor) {
  Coding& coding = rounding.coding;
  const auto code_of = [&](float bound) {
    const float code = std::nearbyint(bound / divisor) + static_cast<float>(coding.zero);
    return static_cast<int>(std::clamp<double>(code, coding.low, coding.high));
  };
  for (;;) {
    if (const auto high = strip_constant(formula, rounding.x, ScalarOp::min)) {
      coding.high = code_of(*high);
    } else if (const auto low = strip_constant(formula, rounding.x, ScalarOp::max)) {
      coding.low = code_of(*low);
    } else {
      return;
    }
  }
}

// The earliest byte from which, and constants, `root` is computed.
std::optional<int32_t> sole_byte_source(const ir::Formula& formula, int32_t root) {
  std::optional<int32_t> source;
  for (std::set<int32_t> needed{root}; !needed.empty();) {
    const int32_t index = needed.extract(std::prev(needed.end())).value();
    const ir::Instruction& instruction = formula.code[index];
    if (needed.empty() && index != root && ir::is_code_type(instruction.dtype)) source = index;
    if (instruction.op == ScalarOp::operand) break;
    for (const int32_t argument : std::span(instruction.arguments).first(arity(instruction.op))) {
      if (formula.code[argument].op != ScalarOp::constant) needed.insert(argument);
    }
  }
  return source;
}

std::optional<CodeIdiom> match_table(const ir::Formula& formula, int32_t root) {
  const std::optional<int32_t> source = sole_byte_source(formula, root);
  if (!source) return {};
  const ir::Formula function = formula_between(formula, *source, 0, root);
  const auto computes = [](const ir::Instruction& each) { return arity(each.op) > 0; };
  if (std::ranges::count_if(function.code, computes) < 2) return {};

  const Tensor codes = Tensor::empty(formula.code[*source].dtype, {256});
  std::iota(codes.as<uint8_t>(), codes.as<uint8_t>() + 256, uint8_t{0});
  const Tensor results = reference::compute(ir::Map{function, {256}}, {&codes, 1})[0].dense();
  const auto table = std::make_shared<ByteTable>();
  for (int code = 0; code < 256; ++code) {
    table->entries[code] = table->paired[code % 128 * 2 + code / 128] = results.as<uint8_t>()[code];
  }
  return CodeIdiom{code_routines().look_up, {*source}, table};
}

// (cast<f32>(codes) - zero) * scale. Steps to the codes.
std::optional<CodeArithmetic::Operand> strip_dequantisation(const ir::Formula& formula,
                                                            int32_t& x) {
  const float scale = strip_constant(formula, x, ScalarOp::mul).value_or(1);
  const float zero = strip_constant(formula, x, ScalarOp::sub).value_or(0);
  if (formula.code[x].op != ScalarOp::cast || !is_moderate_scale(scale)) return {};
  x = formula.code[x].arguments[0];
  const DType dtype = formula.code[x].dtype;
  const std::optional<int> code =
      ir::is_code_type(dtype) ? code_from_lowest(zero, dtype) : std::nullopt;
  if (!code) return {};
  return CodeArithmetic::Operand{dtype == DType::i8, *code, scale};
}

std::optional<CodeIdiom> match_arithmetic(const ir::Formula& formula, int32_t root) {
  std::optional<CodeRounding> rounding = match_rounding(formula, root);
  if (!rounding) return {};
  float divisor = strip_constant(formula, rounding->x, ScalarOp::div).value_or(1);
  // A division by a power of two has become a multiplication.
  if (const auto factor = strip_constant(formula, rounding->x, ScalarOp::mul)) {
    int exponent = 0;
    if (divisor != 1 || std::frexp(*factor, &exponent) != 0.5F) return {};
    divisor = 1 / *factor;
  }
  if (divisor < 0 || !is_moderate_scale(divisor)) return {};
  absorb_bounds(formula, *rounding, divisor);

  const ScalarOp op = formula.code[rounding->x].op;
  if (op != ScalarOp::add && op != ScalarOp::sub && op != ScalarOp::mul) return {};
  auto [a, b, unused] = formula.code[rounding->x].arguments;
  const auto first = strip_dequantisation(formula, a);
  auto second = strip_dequantisation(formula, b);
  if (!first || !second) return {};
  if (op == ScalarOp::sub) second->scale = -second->scale;
  const CodeArithmetic how{{*first, *second}, op == ScalarOp::mul, divisor, rounding->coding};
  return CodeIdiom{code_routines().combine, {a, b}, std::make_shared<CodeArithmetic>(how)};
}

}  // namespace

std::optional<CodeIdiom> match_code_idiom(const ir::Formula& formula, int32_t root) {
  if (!ir::is_code_type(formula.code[root].dtype)) return {};
  std::optional<CodeIdiom> table = match_table(formula, root);
  return table ? table : match_arithmetic(formula, root);
}

std::optional<CodeArithmetic::Operand> match_dequantisation(const ir::Formula& formula) {
  auto x = static_cast<int32_t>(formula.code.size()) - 1;
  const auto found = strip_dequantisation(formula, x);
  const bool is_first = formula.code[x].op == ScalarOp::operand && formula.code[x].integer == 0;
  return formula.dtype() == DType::f32 && is_first ? found : std::nullopt;
}

std::optional<CodeRounding> match_rounding(const ir::Formula& formula, int32_t root) {
  const DType dtype = formula.code[root].dtype;
  if (formula.code[root].op != ScalarOp::cast || !ir::is_code_type(dtype)) return {};
  int32_t x = formula.code[root].arguments[0];
  const auto strip_code = [&](ScalarOp op, float otherwise) {
    return code_from_lowest(strip_constant(formula, x, op).value_or(otherwise), dtype);
  };
  const std::optional<int> high = strip_code(ScalarOp::min, INFINITY);
  const std::optional<int> low = strip_code(ScalarOp::max, -INFINITY);
  const std::optional<int> zero = strip_code(ScalarOp::add, 0);
  if (!high || !low || !zero || *low > *high || formula.code[x].op != ScalarOp::round) return {};
  CodeRounding rounding{formula.code[x].arguments[0], {dtype == DType::i8, *zero, *low, *high}};
  absorb_bounds(formula, rounding, 1);
  return rounding;
}

ir::Formula formula_between(ir::Formula formula, int32_t cut, int64_t operand, int32_t last) {
  formula.code[cut] = {
      .op = ScalarOp::operand, .dtype = formula.code[cut].dtype, .integer = operand};
  return formula.ending_at(last);
}

}  // namespace ringlet::cpu
