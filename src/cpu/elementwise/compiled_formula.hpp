// Runs a formula over many elements, as a short list of precompiled SIMD calls on blocks that stay
// in L1. It serves fused maps, and the part of an epilogue that a product cannot do in registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/strided.hpp"
#include "ir/formula.hpp"

namespace ringlet::cpu {

struct FormulaCode;

class CompiledFormula {
 public:
  // The formula casts no number to a string.
  explicit CompiledFormula(const ir::Formula& formula);

  // `out` may be the very elements of an operand. Allocates nothing, and threads may share it.
  void run(int64_t rows, int64_t columns, const Strided* operands, std::byte* out,
           int64_t out_row_stride) const;

  const FormulaCode& code() const { return *code_; }

 private:
  std::shared_ptr<const FormulaCode> code_;
};

}  // namespace ringlet::cpu
