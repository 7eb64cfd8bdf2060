// Matrix products and convolutions of u8 and i8, with exact i32 sums.
#pragma once

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu::integer {

// Whether the node is a product that product_kernel() takes.
bool is_product(const ir::Node& node);
runtime::Kernel product_kernel(const ir::Node& node);

// Gives the f32 kernels those convolutions whose groups have too few outputs to fill a panel.
void widen_narrow_groups(ir::Function& function);
// Replaces the constant operands of 8-bit products with `packed` ones.
void pack_weights(ir::Function& function, ThreadPool& threads);

}  // namespace ringlet::cpu::integer
