// Writes quantised panels, and reads a column of them back.
#pragma once

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/formats/quantised_panels.hpp"

namespace ringlet::cpu {

// The weights of a matmul, if these panels can hold them.
std::optional<ConstantWeights> match_quantised(const ir::Node& node, DType precision);
// The longest block that panels can have: the weights' own, or a whole column with its padding.
int64_t longest_block(const ir::Dequantise& op);
// Each of the weights' blocks must be a whole number of these, unless a column has only one.
PackedWeights pack_quantised_panels(const ConstantWeights& weights, int64_t width, int64_t block,
                                    ThreadPool& threads);
void gather_quantised(const Panels& panels, const std::byte* packed, int64_t row, DType dtype,
                      std::byte* to);

}  // namespace ringlet::cpu
