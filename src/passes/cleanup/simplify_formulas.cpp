// Rewrites scalar code into cheaper code that gives the same bits, or rounds a power differently.
//
//   %y = map pow(%x * 1, 2) / 4       =>      %y = map %x * %x * 0.25
//
// Adding a float zero stays, since it turns -0 into 0.
#include <algorithm>
#include <cmath>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Each rewrite is given an instruction whose arguments are in the formula. It returns an equal
// instruction of the formula, which it may have appended, or nothing.
using Rewritten = std::optional<int32_t>;

std::optional<double> number_at(const Formula& formula, int32_t index) {
  const Instruction& instruction = formula.code[index];
  if (instruction.op != ScalarOp::constant) return std::nullopt;
  return is_float(instruction.dtype) ? instruction.real : static_cast<double>(instruction.integer);
}

bool is_identity_of(ScalarOp op, DType dtype, std::optional<double> number) {
  using enum ScalarOp;
  if (op == mul || op == div || op == pow) return number == 1;
  if (op == add) return number == 0 && (!is_float(dtype) || std::signbit(*number));
  if (op == sub) return number == 0 && !std::signbit(*number);
  if (op == bit_and) return dtype == DType::boolean && number == 1;
  return (op == bit_or || op == bit_xor) && number == 0;
}

Rewritten drop_identity(Formula& formula, const Instruction& instruction) {
  using enum ScalarOp;
  const ScalarOp op = instruction.op;
  if (arity(op) != 2) return std::nullopt;
  const auto [a, b, unused] = instruction.arguments;
  if (is_identity_of(op, instruction.dtype, number_at(formula, b))) return a;
  const bool commutes = op != sub && op != div && op != pow;
  if (commutes && is_identity_of(op, instruction.dtype, number_at(formula, a))) return b;
  return std::nullopt;
}

Rewritten multiply_out_power(Formula& formula, const Instruction& instruction) {
  if (instruction.op != ScalarOp::pow) return std::nullopt;
  const int32_t x = instruction.arguments[0];
  const std::optional<double> exponent = number_at(formula, instruction.arguments[1]);
  // A cube rounds twice, which a narrow type would show.
  const bool is_cube = exponent == 3 && size_of(instruction.dtype) >= 4;
  if (exponent != 2 && !is_cube) return std::nullopt;
  const int32_t square = formula.append({ScalarOp::mul, instruction.dtype, {x, x}});
  return is_cube ? formula.append({ScalarOp::mul, instruction.dtype, {square, x}}) : square;
}

Rewritten multiply_by_reciprocal(Formula& formula, const Instruction& instruction) {
  const DType dtype = instruction.dtype;
  if (instruction.op != ScalarOp::div || (dtype != DType::f32 && dtype != DType::f64)) {
    return std::nullopt;
  }
  const std::optional<double> divisor = number_at(formula, instruction.arguments[1]);
  int exponent = 0;
  if (!divisor || std::frexp(*divisor, &exponent) != 0.5 || std::abs(exponent) > 64) {
    return std::nullopt;
  }
  const int32_t reciprocal = formula.constant(dtype, 1 / *divisor);
  return formula.append({ScalarOp::mul, dtype, {instruction.arguments[0], reciprocal}});
}

// Whether every value of `from` survives a cast to `to` and back.
bool holds_all_of(DType to, DType from) {
  if (from == DType::boolean) return is_integer(to) || to == DType::f32 || to == DType::f64;
  if (is_integer(from) && is_integer(to)) return bit_width(to) >= bit_width(from);
  return is_float(from) && (to == DType::f32 || to == DType::f64) &&
         bit_width(to) > bit_width(from);
}

Rewritten drop_round_trip(Formula& formula, const Instruction& instruction) {
  using enum ScalarOp;
  if (arity(instruction.op) != 1) return std::nullopt;
  const Instruction& inner = formula.code[instruction.arguments[0]];
  if (instruction.op == cast && inner.dtype == instruction.dtype) return instruction.arguments[0];
  if (inner.op != instruction.op) return std::nullopt;
  const int32_t x = inner.arguments[0];
  const bool casts_back = inner.op == cast && formula.code[x].dtype == instruction.dtype &&
                          holds_all_of(inner.dtype, instruction.dtype);
  return casts_back || inner.op == neg || inner.op == bit_not ? Rewritten(x) : std::nullopt;
}

Rewritten choose_known_side(Formula& formula, const Instruction& instruction) {
  if (instruction.op != ScalarOp::select) return std::nullopt;
  const auto [condition, if_true, if_false] = instruction.arguments;
  if (const auto known = number_at(formula, condition)) return *known != 0 ? if_true : if_false;
  return if_true == if_false ? Rewritten(if_true) : std::nullopt;
}

constexpr std::array rewrites{drop_identity, multiply_out_power, multiply_by_reciprocal,
                              drop_round_trip, choose_known_side};

int32_t append_simplified(Formula& formula, const Instruction& instruction) {
  for (const auto rewrite : rewrites) {
    if (const Rewritten simpler = rewrite(formula, instruction)) return *simpler;
  }
  return formula.append(instruction);
}

Formula simplified(const Formula& formula) {
  Formula result;
  std::vector<int32_t> moved;
  for (Instruction instruction : formula.code) {
    for (int index = 0; index < arity(instruction.op); ++index) {
      instruction.arguments[index] = moved[instruction.arguments[index]];
    }
    moved.push_back(append_simplified(result, instruction));
  }
  return result.ending_at(moved.back());
}

void simplify_map(Node& node) {
  const Map& map = *node.as<Map>();
  Formula formula = simplified(map.formula);
  if (formula == map.formula) return;
  replace_node(node, builder_before(node).add(Map{std::move(formula), map.shape}, node.operands()));
}

}  // namespace

void simplify_formulas(Function& function) {
  walk(function, [](Node& node) {
    if (node.is<Map>()) simplify_map(node);
  });
}

}  // namespace ringlet::passes
