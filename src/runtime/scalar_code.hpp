// Lowers extents to instructions on a file of int64 registers.
//
// Each place that binds symbols is followed by a block of instructions, and an extent is computed
// once, in the block of the last symbol that it needs. That hoists and merges all that can be.
#pragma once

#include <span>
#include <vector>

#include "ir/extent.hpp"
#include "runtime/steps.hpp"

namespace ringlet::runtime {

inline void run_scalar_code(std::span<const ScalarInstruction> code, int64_t* registers) {
  using enum ScalarInstruction::Kind;
  for (const ScalarInstruction& instruction : code) {
    const int64_t a = registers[instruction.a];
    const int64_t b = registers[instruction.b];
    const int64_t c = registers[instruction.c];
    int64_t& result = registers[instruction.result];
    switch (instruction.kind) {
      case multiply_add:
        result = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) +
                                      static_cast<uint64_t>(c));
        break;
      case floor_div: result = ir::floor_quotient(a, b); break;
      case min: result = std::min(a, b); break;
      case max: result = std::max(a, b); break;
      case broadcast: result = a == 1 ? b : a; break;
      case less: result = static_cast<int64_t>(a < b); break;
      case equal: result = static_cast<int64_t>(a == b); break;
      case select: result = a != 0 ? b : c; break;
    }
  }
}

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

}  // namespace ringlet::runtime
