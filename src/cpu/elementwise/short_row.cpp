#include "cpu/elementwise/short_row.hpp"

namespace ringlet::cpu {

bool ShortRow::plan(const FormulaCode& code, int64_t columns, std::span<const Strided> operands) {
  // Beyond this the calls dominate, and temporaries are better shared on the stack.
  constexpr int64_t longest = 256;
  if (columns > longest) return false;
  registers_.clear();
  for (const FormulaCode::Input& input : code.inputs) {
    const int64_t stride = operands[input.operand].column;
    if (stride != 0 && stride != 1) return false;
    registers_.push_back({nullptr, 0, stride});
  }
  registers_.resize(code.writable_registers());
  for (const FormulaCode::Element& element : code.constants) {
    registers_.push_back({reinterpret_cast<const std::byte*>(&element), 0, 0});
  }

  const int64_t lines = (columns * code.widest + 63) / 64;
  const int64_t inputs = std::ssize(code.inputs);
  memory_.resize(lines * code.temporaries);
  actions_.resize(code.steps.size());
  blanks_.clear();
  for (size_t index = 0; index < code.steps.size(); ++index) {
    const FormulaCode::RoutineCall& step = code.steps[index];
    if (step.routine == nullptr) return false;
    Action& action = actions_[index];
    int64_t stride = index + 1 == code.steps.size() ? 1 : 0;
    for (int i = 0; i < step.argument_count; ++i) {
      const int32_t source = step.arguments[i];
      action.arguments[i] = registers_[source];
      stride |= registers_[source].column;
      if (source < inputs) blanks_.push_back({&action.arguments[i], code.inputs[source].operand});
    }
    auto* out = reinterpret_cast<std::byte*>(&memory_[(step.result - inputs) * lines]);
    action.routine = step.routine;
    action.tile = {out, 0, 1, stride != 0 ? columns : 1};
    registers_[step.result] = {out, 0, stride};
  }
  return true;
}

}  // namespace ringlet::cpu
