// Recognises the chains of instructions that have a routine of their own.
#pragma once

#include <optional>
#include <vector>

#include "cpu/simd/tile.hpp"
#include "ir/formula.hpp"

namespace ringlet::cpu {

struct IdiomMatch {
  static constexpr int32_t zero = -1;

  Idiom idiom;
  std::vector<int32_t> arguments;  // Instructions of the formula, or `zero`.
};

// An idiom that computes instruction `root`, however its products and sums are ordered.
std::optional<IdiomMatch> match_idiom(const ir::Formula& formula, int32_t root);

}  // namespace ringlet::cpu
