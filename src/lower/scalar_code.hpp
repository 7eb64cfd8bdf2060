// Lowers extents to instructions on a file of int64 registers.
//
// Each place that binds symbols is followed by a block of instructions, and an extent is computed
// once, in the block of the last symbol that it needs. That hoists and merges all that can be.
#pragma once

#include <span>
#include <vector>

#include "ir/extent.hpp"
#include "lower/unlinked_program.hpp"

namespace ringlet::lower {

class ScalarCode {
 public:
  ScalarCode();

  // Starts a block, which the caller places in the program before it asks for the next.
  void open_block(std::vector<ScalarInstruction>& block);
  Register add_register();
  // Says where a symbol is from the newest block on.
  void bind(const ir::Extent& symbol, Register home);

  Register of(const ir::Extent& extent) { return locate(extent).home; }
  Registers of(std::span<const ir::Extent> extents);
  bool is_constant(Register home) const { return is_constant_[home]; }

  const Dims& first_values() const { return values_; }
  // What the registers would hold if each symbol were a middling size, for comparing sizes.
  Dims typical_values() const;

 private:
  struct Known {
    Register home;
    size_t block;
  };

  Known locate(const ir::Extent& extent);
  Known compute(const ir::Extent& extent);
  Known compute(const ir::Term& term);
  Known emit(ScalarInstruction::Kind kind, Known a, Known b, Known c = {zero_register, 0});

  ir::ExtentMap<Known> known_;
  std::vector<std::vector<ScalarInstruction>*> blocks_;
  Dims values_;
  std::vector<bool> is_constant_;
};

}  // namespace ringlet::lower
