// Runs a formula over many elements, as a short list of precompiled SIMD calls on blocks that stay
// in L1. It serves fused maps, and the part of an epilogue that a product cannot do in registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ir/formula.hpp"

namespace ringlet::cpu {

// A matrix of operand elements. Strides are in elements, and fastest when `column` is 0 or 1.
struct Strided {
  const std::byte* data;
  int64_t row;
  int64_t column;
};

class CompiledFormula {
 public:
  explicit CompiledFormula(const ir::Formula& formula);

  // `out` may be the very elements of an operand. Allocates nothing, and threads may share it.
  void run(int64_t rows, int64_t columns, const Strided* operands, std::byte* out,
           int64_t out_row_stride) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace ringlet::cpu
