// RINGLET_DEBUG=fault=KERNEL, which gives the tools that look for faults one to find.
#pragma once

#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// If the switch names the kernel, one that adds 1 to the first element of its result.
runtime::Kernel with_planted_fault(runtime::Kernel kernel);

}  // namespace ringlet::cpu
