// Recognises the parts of a formula that go from 8-bit codes to 8-bit codes.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cpu/simd/codes.hpp"

namespace ringlet::cpu {

struct CodeIdiom {
  TileRoutine routine;
  std::vector<int32_t> arguments;          // Instructions of the formula.
  std::shared_ptr<const void> parameters;  // Their address is one more argument.
};

// A routine that computes instruction `root` exactly: a table if it depends on just one byte, or
// else a sum or a product between two dequantisations and a quantisation.
std::optional<CodeIdiom> match_code_idiom(const ir::Formula& formula, int32_t root);

// How the formula dequantises its first operand, if that is all that it does.
std::optional<CodeArithmetic::Operand> match_dequantisation(const ir::Formula& formula);

// Instruction `root` as the code of instruction `x`, unless that is NaN.
struct CodeRounding {
  int32_t x;
  Coding coding;
};
std::optional<CodeRounding> match_rounding(const ir::Formula& formula, int32_t root);

// The instructions up to `last`, with `cut` read from this operand rather than computed.
ir::Formula formula_between(ir::Formula formula, int32_t cut, int64_t operand, int32_t last);

}  // namespace ringlet::cpu
