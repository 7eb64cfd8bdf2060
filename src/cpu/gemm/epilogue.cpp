// Peels the steps that a TileEpilogue can do off the start of a formula, one at a time.
#include "cpu/gemm/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/elementwise/idioms.hpp"

namespace ringlet::cpu {
namespace {

using ir::Formula;
using ir::Instruction;
using ir::ScalarOp;

constexpr float infinity = std::numeric_limits<float>::infinity();

bool is_sum(const Instruction& instruction) {
  return instruction.op == ScalarOp::operand && instruction.integer == 0;
}

// The formula with instruction `index` as its operand 0, unless it still needs the old one.
std::optional<Formula> starting_at(Formula formula, size_t index) {
  constexpr int64_t stand_in = -1;
  formula.code[index] = {.op = ScalarOp::operand, .dtype = DType::f32, .integer = stand_in};
  Formula rest = formula.ending_at(static_cast<int32_t>(formula.code.size()) - 1);
  if (std::ranges::any_of(rest.code, is_sum)) return std::nullopt;
  for (Instruction& instruction : rest.code) {
    if (instruction.op == ScalarOp::operand && instruction.integer == stand_in) {
      instruction.integer = 0;
    }
  }
  return rest;
}

// Reads instructions as functions of the sum.
class Patterns {
 public:
  explicit Patterns(const Formula& formula) : formula_(formula), code_(formula.code) {}

  // The other argument of `op(sum, other)` or `op(other, sum)`.
  const Instruction* partner(const Instruction& instruction, ScalarOp op) const {
    if (instruction.op != op) return nullptr;
    if (is_sum(argument(instruction, 0))) return &argument(instruction, 1);
    return is_sum(argument(instruction, 1)) ? &argument(instruction, 0) : nullptr;
  }

  std::optional<float> constant_partner(const Instruction& instruction, ScalarOp op) const {
    const Instruction* other = partner(instruction, op);
    if (other == nullptr || other->op != ScalarOp::constant || std::isnan(other->real)) return {};
    return static_cast<float>(other->real);
  }

  std::optional<float> leaky_slope(const Instruction& instruction) const {
    if (const Instruction* other = partner(instruction, ScalarOp::max)) {
      const auto slope = constant_partner(*other, ScalarOp::mul);
      return slope && *slope > 0 && *slope <= 1 ? slope : std::nullopt;
    }
    if (instruction.op != ScalarOp::select) return {};
    const Instruction& test = argument(instruction, 0);
    if (constant_partner(test, ScalarOp::less) != 0.0F &&
        constant_partner(test, ScalarOp::less_equal) != 0.0F) {
      return {};
    }
    const int negative_arm = is_sum(argument(test, 0)) ? 1 : 2;
    if (!is_sum(argument(instruction, 3 - negative_arm))) return {};
    const auto slope = constant_partner(argument(instruction, negative_arm), ScalarOp::mul);
    return slope && std::isfinite(*slope) ? slope : std::nullopt;
  }

  bool is_hard_swish(const Instruction& instruction) const {
    const auto match = match_idiom(formula_, static_cast<int32_t>(&instruction - code_.data()));
    return match && match->idiom == Idiom::hard_swish && is_sum(code_[match->arguments[0]]);
  }

 private:
  const Instruction& argument(const Instruction& instruction, int index) const {
    return code_[instruction.arguments[index]];
  }

  const Formula& formula_;
  const std::vector<Instruction>& code_;
};

// Appends the instruction to the part in registers, if it can come next there.
bool absorb(Epilogue& epilogue, const Patterns& patterns, const Instruction& instruction,
            const std::vector<bool>& can_add) {
  using enum TileEpilogue::Activation;
  TileEpilogue& fused = epilogue.in_registers;
  auto& addends = epilogue.addends;
  if (addends.back() != 0) return false;
  const bool is_linear = fused.activation == none;

  if (is_linear && patterns.is_hard_swish(instruction)) {
    fused.activation = hard_swish;
  } else if (const Instruction* other = patterns.partner(instruction, ScalarOp::add)) {
    if (other->op != ScalarOp::operand || !can_add[other->integer]) return false;
    *std::find(addends.begin() + (is_linear ? 0 : TileEpilogue::addends_before), addends.end(), 0) =
        other->integer;
  } else if (const auto scale = patterns.constant_partner(instruction, ScalarOp::mul)) {
    if (!is_linear || addends.front() != 0 || fused.scale != 1) return false;
    fused.scale = *scale;
  } else if (const auto low = patterns.constant_partner(instruction, ScalarOp::max)) {
    if (!is_linear) return false;
    fused = {.scale = fused.scale, .activation = clamp, .low = *low, .high = infinity};
  } else if (const auto high = patterns.constant_partner(instruction, ScalarOp::min)) {
    if (!is_linear && fused.activation != clamp) return false;
    if (is_linear) {
      fused = {.scale = fused.scale, .activation = clamp, .low = -infinity, .high = infinity};
    }
    fused.high = std::min(fused.high, *high);
  } else if (const auto slope = patterns.leaky_slope(instruction); slope && is_linear) {
    fused = {.scale = fused.scale, .activation = leaky, .slope = *slope};
  } else {
    return false;
  }
  return true;
}

bool peel(Epilogue& epilogue, Formula& formula, const std::vector<bool>& can_add) {
  for (size_t index = 0; index < formula.code.size(); ++index) {
    Epilogue longer = epilogue;
    if (!absorb(longer, Patterns(formula), formula.code[index], can_add)) continue;
    if (std::optional<Formula> rest = starting_at(formula, index)) {
      epilogue = std::move(longer);
      formula = std::move(*rest);
      return true;
    }
  }
  return false;
}

}  // namespace

Epilogue Epilogue::divide(const Formula& formula, const std::vector<bool>& can_add) {
  Epilogue epilogue;
  Formula rest = formula;
  while (peel(epilogue, rest, can_add)) {
  }
  if (!rest.empty() && !is_sum(rest.code.back())) epilogue.rest.emplace(rest);
  return epilogue;
}

}  // namespace ringlet::cpu
