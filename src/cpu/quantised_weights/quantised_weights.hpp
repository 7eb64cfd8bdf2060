// Products of float32 and weights of 8 bits or fewer, which stay that narrow in memory.
#pragma once

#include <optional>

#include "cpu/tied_tables.hpp"
#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// Replaces a matmul's right operand with a `packed` one, if it is dequantised from constants.
// Runs before composites are expanded and maps are fused.
void pack_quantised_weights(ir::Function& function, ThreadPool& threads, TiedTables& tables);

// The kernel for a matmul whose right operand that pass has packed.
std::optional<runtime::Kernel> quantised_weight_kernel(const ir::Node& node);

}  // namespace ringlet::cpu
