// The definition of each scalar instruction, over a run of elements of any type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/formula.hpp"

namespace ringlet::reference {

// Consecutive elements, at any alignment.
struct Block {
  DType dtype;
  const std::byte* data;
};

// Writes `count` results of an instruction other than `operand`, given a block for each of its
// arguments. `out` may be an argument of the result's own type. Allocates nothing, and so cannot
// cast a number to a string. Throws if a string that is cast does not spell a number.
void compute_block(const ir::Instruction& instruction, std::span<const Block> arguments,
                   std::byte* out, int64_t count);

}  // namespace ringlet::reference
