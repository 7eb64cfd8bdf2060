// Finishes a tile of sums that are not f32. For an 8-bit product, one pass corrects and scales them
// by columns, and rounds them to codes if the epilogue does. A formula computes whatever is left.
#pragma once

#include <optional>

#include "cpu/elementwise/compiled_formula.hpp"
#include "cpu/simd/codes.hpp"
#include "ir/graph.hpp"

namespace ringlet::cpu {

class SeparateEpilogue {
 public:
  explicit SeparateEpilogue(const ir::Node& product);

  // `operands` has each of the epilogue's, at the tile's first element. Overwrites the sums.
  void run(const OutputTile& tile, std::span<const Strided> operands) const;

 private:
  // An operand that has one element for each column or for them all, or else a constant.
  struct Parameter {
    int64_t operand = 0;
    int32_t bits = 0;
    bool is_finite = true;  // As far as is known before a run.

    Strided among(std::span<const Strided> operands) const {
      return operand != 0 ? operands[operand] : Strided{reinterpret_cast<const std::byte*>(&bits)};
    }
  };

  struct FirstPass {
    Parameter offsets, scales;
    std::optional<Parameter> biases;
    bool adds_offsets = false;
    std::optional<Coding> coding;
  };

  static std::optional<FirstPass> match_first_pass(const ir::Node& product,
                                                   const ir::Formula& formula, int32_t last);

  std::optional<FirstPass> first_;
  std::optional<CompiledFormula> rest_;  // Its operand 0 is what the first pass leaves.
};

}  // namespace ringlet::cpu
