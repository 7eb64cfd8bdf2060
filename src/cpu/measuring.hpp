// What calibration adds to the kernel of a matmul or a conv.
#pragma once

#include "passes/quantise/ranges.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// A kernel that also measures its first operand, for the node known by `key`.
runtime::Kernel measuring_kernel(runtime::Kernel product, std::string key,
                                 std::shared_ptr<passes::Ranges> ranges);

}  // namespace ringlet::cpu
