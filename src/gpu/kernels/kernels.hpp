// The printed kernels, as the GPU target sees them.
#pragma once

#include <vector>

#include "gpu/launch.hpp"
#include "ir/graph.hpp"
#include "passes/pass.hpp"

namespace ringlet::gpu {

// For any node that computes tensors from tensors. A composite that has no kernel is expanded, and
// any other such node runs on the host.
bool has_kernel(const ir::Node& node, const Hardware& hardware);
// The node has a kernel, and all its operands and results are on the device.
runtime::Kernel printed_kernel(const ir::Node& node, Codebook& codes);
// Copies its one operand, which has any strides, to its result. The type is not a string.
runtime::Kernel printed_copy(DType dtype, Codebook& codes);

// What the kernels need done before composites are expanded, and after fusion. Placement follows.
// A packed constant goes to the device as it is, and so do the nodes that read it.
std::vector<passes::Pass> early_passes(const Hardware& hardware, ThreadPool& threads);
std::vector<passes::Pass> late_passes(const Hardware& hardware, ThreadPool& threads);

}  // namespace ringlet::gpu
