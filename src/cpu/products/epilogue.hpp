// Divides an epilogue between the microkernel's registers and a formula that runs afterwards.
#pragma once

#include <array>
#include <optional>

#include "cpu/compiled_formula.hpp"
#include "cpu/products/microkernels.hpp"

namespace ringlet::cpu {

struct Epilogue {
  Finish finish;  // Without its addends' addresses.
  // Which of the formula's operands each addend is, or 0 if there is none.
  std::array<int64_t, Finish::addend_count> addends{};
  std::optional<CompiledFormula> rest;  // Its operand 0 is what `finish` leaves.

  // Only the operands that `can_add` marks become addends.
  static Epilogue divide(const ir::Formula& formula, const std::vector<bool>& can_add);
};

}  // namespace ringlet::cpu
