// Joins the formulas of several nodes into one, with one list of operands.
#pragma once

#include "ir/graph.hpp"

namespace ringlet::passes {

class FormulaWriter {
 public:
  // Makes the value the next operand, whose elements the formula sees as `dtype`.
  int32_t add_operand(ir::Value* value, DType dtype);
  // The instruction that gives the value's element. If there is none, the value becomes an operand.
  int32_t read(ir::Value* value);
  // Appends a formula of these operands, and returns the instruction that gives its result.
  int32_t write(const ir::Formula& formula, const ir::Values& operands);
  // The same, for a formula whose operands are instructions of this one.
  int32_t splice(const ir::Formula& formula, std::span<const int32_t> operands) {
    return formula_.splice(formula, operands);
  }
  // Makes later reads of the value use this instruction.
  void define(ir::Value* value, int32_t instruction);

  // Whether one kernel can take the formula.
  bool fits() const;
  const ir::Values& operands() const { return operands_; }
  ir::Formula ending_at(int32_t result) const { return formula_.ending_at(result); }

 private:
  ir::Formula formula_;
  ir::Values operands_;
  std::vector<std::pair<ir::Value*, int32_t>> definitions_;
};

}  // namespace ringlet::passes
