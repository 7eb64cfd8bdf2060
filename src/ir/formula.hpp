// Scalar code: what a `map` computes for each element, and what follows a product as its epilogue.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "support/dtype.hpp"

namespace ringlet::ir {

// Arguments have one type, which is also the result's, except where noted. Integers wrap.
// clang-format off
enum class ScalarOp : uint8_t {
  operand,   // The element of the node's operand number `integer`.
  constant,  // `real` for a float type, and otherwise `integer`.
  // One argument. `round` takes halves to even.
  neg, abs, sign, floor, ceil, round, sqrt, exp, log, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, sigmoid, softplus,
  bit_not,  // Logical on bool, as the other bit_ functions are.
  cast,     // To the instruction's type, as store_real() and store_integer() convert.
  bitcast,  // To the instruction's type, which has the same width.
  // Two arguments.
  add, sub, mul,
  div,  // Integers truncate. An integer divided by zero gives zero, here and in rem and mod.
  rem,  // Has the sign of the dividend.
  mod,  // Has the sign of the divisor.
  pow,
  min, max,  // NaN wins.
  bit_and, bit_or, bit_xor, shift_left, shift_right,
  equal, less, less_equal,  // Give bool.
  // Three arguments.
  select,  // The first is bool.
};
// clang-format on

std::span<const std::string_view> names(ScalarOp);
int arity(ScalarOp op);

struct Instruction {
  ScalarOp op;
  DType dtype;                         // Of the result.
  std::array<int32_t, 3> arguments{};  // Earlier instructions; the unused ones are 0.
  int64_t integer = 0;
  double real = 0;

  bool operator==(const Instruction& other) const;  // Compares `real` by its bits.
};

// Straight-line code whose last instruction is the result.
struct Formula {
  std::vector<Instruction> code;

  bool empty() const { return code.empty(); }
  DType dtype() const { return code.back().dtype; }

  // Each appends an instruction, unless an equal one is there, and returns its index.
  int32_t append(const Instruction& instruction);
  int32_t operand(int64_t number, DType dtype);
  int32_t constant(DType dtype, double value);  // Rounded to the type.
  int32_t constant_element(DType dtype, const void* element);
  // Appends a copy of `other` whose operand number i is this formula's instruction `operands[i]`.
  int32_t splice(const Formula& other, std::span<const int32_t> operands);

  // The instructions that `result` needs, ending with it.
  Formula ending_at(int32_t result) const;

  bool operator==(const Formula&) const = default;
};

}  // namespace ringlet::ir
