// The kernel of each kind of product. Their operands are float32.
#pragma once

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

bool is_float_product(const ir::Node& node);

runtime::Kernel matmul_kernel(const ir::Node& node);
runtime::Kernel convolution_kernel(const ir::Node& node);  // Transposed or not.

}  // namespace ringlet::cpu
