// Joins the formulas of several nodes into one, with one list of operands.
#include "passes/fusion/formula_writer.hpp"

#include <algorithm>

namespace ringlet::passes {

using namespace ir;

namespace {

// Enough for an LSTM cell, while a block of every operand and temporary still fits in L1.
constexpr size_t max_operands = 16;
constexpr size_t max_instructions = 64;

}  // namespace

int32_t FormulaWriter::read(Value* value) {
  for (auto known = definitions_.rbegin(); known != definitions_.rend(); ++known) {
    if (known->first == value) return known->second;
  }
  return add_operand(value, value->dtype());
}

int32_t FormulaWriter::add_operand(Value* value, DType dtype) {
  const int32_t instruction = formula_.operand(std::ssize(operands_), dtype);
  operands_.push_back(value);
  define(value, instruction);
  return instruction;
}

int32_t FormulaWriter::write(const Formula& formula, const Values& operands) {
  std::vector<int32_t> instructions;
  for (Value* operand : operands) instructions.push_back(read(operand));
  return formula_.splice(formula, instructions);
}

void FormulaWriter::define(Value* value, int32_t instruction) {
  definitions_.emplace_back(value, instruction);
}

bool FormulaWriter::fits() const {
  return operands_.size() <= max_operands && formula_.code.size() <= max_instructions;
}

}  // namespace ringlet::passes
