// What the CPU does with convolutions of 8-bit integers.
#pragma once

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// A pass, to run before weights are packed. It gives filters the shapes that fill the vectors.
void fit_integer_convs(ir::Function& function);

runtime::Kernel integer_conv_kernel(const ir::Node& node);

}  // namespace ringlet::cpu
