// Divides an epilogue between the microkernel's registers and a formula that runs afterwards.
#pragma once

#include <array>
#include <optional>

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/gemm/microkernels.hpp"

namespace ringlet::cpu {

struct Epilogue {
  TileEpilogue in_registers;  // Without its addends' addresses.
  // Which of the formula's operands each addend is, or 0 if there is none.
  std::array<int64_t, TileEpilogue::addend_count> addends{};
  std::optional<CompiledFormula> rest;  // Its operand 0 is what `in_registers` leaves.

  // Only the operands that `can_add` marks become addends.
  static Epilogue divide(const ir::Formula& formula, const std::vector<bool>& can_add);

  // `pointers` has each of the formula's operands, at the same row and column.
  TileEpilogue epilogue_at(const Strided* pointers) const {
    TileEpilogue aimed = in_registers;
    for (int i = 0; i < TileEpilogue::addend_count; ++i) {
      const Strided& addend = pointers[addends[i]];
      if (addends[i] != 0) {
        aimed.addends[i] = {reinterpret_cast<const float*>(addend.data), addend.row};
      }
    }
    return aimed;
  }
};

}  // namespace ringlet::cpu
