// The printed kernels, as the GPU target sees them.
#pragma once

#include "gpu/launch.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu {

// For any node that computes tensors from tensors. A composite that has no kernel is expanded, and
// any other such node runs on the host.
bool has_kernel(const ir::Node& node, const Hardware& hardware);
// The node has a kernel, and all its operands and results are on the device.
runtime::Kernel printed_kernel(const ir::Node& node, KernelRegistry& registry);
// Copies its one operand, which has any strides, to its result. The type is not a string.
runtime::Kernel printed_copy(DType dtype, KernelRegistry& registry);

}  // namespace ringlet::gpu
