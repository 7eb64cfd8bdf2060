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

  // `corner` has each of the formula's operands, at the same row and column.
  Finish finish_at(const Strided* corner) const {
    Finish aimed = finish;
    for (int i = 0; i < Finish::addend_count; ++i) {
      const Strided& addend = corner[addends[i]];
      if (addends[i] != 0) {
        aimed.addends[i] = {reinterpret_cast<const float*>(addend.data), addend.row};
      }
    }
    return aimed;
  }
};

}  // namespace ringlet::cpu
