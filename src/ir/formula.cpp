#include "ir/formula.hpp"

#include <algorithm>
#include <bit>

#include "support/element.hpp"

namespace ringlet::ir {

std::span<const std::string_view> names(ScalarOp) {
  // clang-format off
  static constexpr auto list = std::to_array<std::string_view>({
      "operand", "constant",
      "neg", "abs", "sign", "floor", "ceil", "round", "sqrt", "exp", "log", "sin", "cos", "tan",
      "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "sigmoid",
      "softplus", "bit_not", "cast", "bitcast",
      "add", "sub", "mul", "div", "rem", "mod", "pow", "min", "max", "bit_and", "bit_or", "bit_xor",
      "shift_left", "shift_right", "equal", "less", "less_equal",
      "select"});
  // clang-format on
  static_assert(list.size() == static_cast<size_t>(ScalarOp::select) + 1);
  return list;
}

int arity(ScalarOp op) {
  if (op < ScalarOp::neg) return 0;
  if (op < ScalarOp::add) return 1;
  return op < ScalarOp::select ? 2 : 3;
}

bool Instruction::operator==(const Instruction& other) const {
  return op == other.op && dtype == other.dtype && arguments == other.arguments &&
         integer == other.integer &&
         std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real);
}

int32_t Formula::append(const Instruction& instruction) {
  const auto index = static_cast<int32_t>(std::ranges::find(code, instruction) - code.begin());
  if (index == std::ssize(code)) code.push_back(instruction);
  return index;
}

int32_t Formula::operand(int64_t number, DType dtype) {
  return append({.op = ScalarOp::operand, .dtype = dtype, .integer = number});
}

int32_t Formula::constant(DType dtype, double value) {
  int64_t element = 0;
  store_real(dtype, &element, value);
  return constant_element(dtype, &element);
}

int32_t Formula::constant_element(DType dtype, const void* element) {
  Instruction instruction{ScalarOp::constant, dtype};
  if (is_float(dtype)) {
    instruction.real = load_real(dtype, element);
  } else {
    instruction.integer = load_integer(dtype, element);
  }
  return append(instruction);
}

int32_t Formula::splice(const Formula& other, std::span<const int32_t> operands) {
  std::vector<int32_t> moved;
  for (Instruction instruction : other.code) {
    for (int i = 0; i < arity(instruction.op); ++i) {
      instruction.arguments[i] = moved[instruction.arguments[i]];
    }
    const bool is_operand = instruction.op == ScalarOp::operand;
    moved.push_back(is_operand ? operands[instruction.integer] : append(instruction));
  }
  return moved.back();
}

Formula Formula::ending_at(int32_t result) const {
  std::vector<bool> is_needed(result + 1);
  is_needed[result] = true;
  for (int32_t index = result; index >= 0; --index) {
    if (!is_needed[index]) continue;
    for (int i = 0; i < arity(code[index].op); ++i) is_needed[code[index].arguments[i]] = true;
  }
  Formula trimmed;
  std::vector<int32_t> moved(result + 1);
  for (int32_t index = 0; index <= result; ++index) {
    if (!is_needed[index]) continue;
    moved[index] = static_cast<int32_t>(trimmed.code.size());
    Instruction& copy = trimmed.code.emplace_back(code[index]);
    for (int i = 0; i < arity(copy.op); ++i) copy.arguments[i] = moved[copy.arguments[i]];
  }
  return trimmed;
}

}  // namespace ringlet::ir
