// Matrix products and convolutions on the CPU.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// Replaces the constant operands of products with `packed` ones. The last pass but for dead code.
void pack_weights(ir::Function& function, ThreadPool& threads);

// The kernel for a matmul, conv or conv_transpose, if its element type has one.
std::optional<runtime::Kernel> product_kernel(const ir::Node& node);

}  // namespace ringlet::cpu
