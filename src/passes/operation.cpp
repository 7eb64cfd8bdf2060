// Reads a map that has not been fused yet as the one operation that it is, for matching patterns.
#include "passes/operation.hpp"

namespace ringlet::passes {

using namespace ir;

std::optional<Arguments> match(const Value* value, ScalarOp op) {
  const Map* map = value != nullptr ? value->made_by<Map>() : nullptr;
  if (map == nullptr || value->dtype() != DType::f32) return std::nullopt;
  const std::vector<Instruction>& code = map->formula.code;
  if (code.back().op != op) return std::nullopt;

  Arguments arguments;
  for (int index = 0; index < arity(op); ++index) {
    const Instruction& source = code[code.back().arguments[index]];
    if (source.op == ScalarOp::operand) {
      arguments[index].value = value->producer()->operand(source.integer);
    } else if (source.op == ScalarOp::constant) {
      arguments[index].number = source.real;
    } else {
      return std::nullopt;
    }
  }
  const bool commutes = op == ScalarOp::add || op == ScalarOp::mul;
  if (commutes && arguments[0].number) std::swap(arguments[0], arguments[1]);
  return arguments;
}

std::optional<Scaled> match_scale(const Value* value) {
  for (const ScalarOp op : {ScalarOp::mul, ScalarOp::div}) {
    const std::optional<Arguments> arguments = match(value, op);
    if (!arguments) continue;
    const auto& [x, factor] = *arguments;
    if (x.value == nullptr || !factor.number || x.value->shape() != value->shape()) continue;
    return Scaled{x.value, op == ScalarOp::mul ? *factor.number : 1 / *factor.number};
  }
  return std::nullopt;
}

ir::Value* match_widening(const ir::Value* value) {
  const auto* map = value->made_by<ir::Map>();
  if (map == nullptr || value->dtype() != DType::f32 || map->formula.code.size() != 2 ||
      map->formula.code[0].op != ir::ScalarOp::operand ||
      map->formula.code[1].op != ir::ScalarOp::cast) {
    return nullptr;
  }
  ir::Value* source = value->producer()->operand(map->formula.code[0].integer);
  const bool is_half = source->dtype() == DType::f16 || source->dtype() == DType::bf16;
  return is_half && source->shape() == value->shape() ? source : nullptr;
}

}  // namespace ringlet::passes
