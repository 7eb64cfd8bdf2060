// Reads the ways in which a graph may spell a quantised constant matrix.
#pragma once

#include "passes/weights.hpp"

namespace ringlet::passes {

// The weights that an f32 matrix stands for, if their blocks run along `depth_axis`. Reading them
// may take a pass over them all. The spellings are:
//
//   a `dequantise` of whatever is computed from constants
//   (cast(integers) - zero) * scale, with a scale for the matrix, each output, or each block
//   reshape(levels * scale + offset), whose operand has a block along its last axis
//
// The matrix is f32, or that rounded to 16 bits by an operator.
std::optional<ConstantWeights> read_quantised(const ir::Value* matrix, int depth_axis);

}  // namespace ringlet::passes
