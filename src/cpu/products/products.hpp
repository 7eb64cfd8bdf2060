// Matrix products and convolutions on the CPU.
#pragma once

#include <optional>

#include "cpu/tied_tables.hpp"
#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// Replaces the constant operands of products with `packed` ones. Runs after all fusion.
void pack_weights(ir::Function& function, ThreadPool& threads, TiedTables& tables);

// The kernel for a matmul, conv or conv_transpose, if its element type has one.
std::optional<runtime::Kernel> product_kernel(const ir::Node& node);

}  // namespace ringlet::cpu
