// Attention on the tensor cores of NVIDIA's GPUs, for heads of the usual sizes.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu::kernels {

constexpr int64_t core_queries = 128;  // In a group.

// `printer` has all that attention.cpp gives its own kernels. A launch also sets `queries` and
// `query_tiles`. Null if the hardware, the element type or the size of a head rules it out.
Routine print_core_attention(KernelRegistry& registry, Printer printer, const ir::Node& attention);

}  // namespace ringlet::gpu::kernels
