// The kernel for each primitive that has one.
#pragma once

#include "gpu/launch.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu::kernels {

using runtime::Kernel;

// maps.cpp
Kernel kernel_of(const ir::Map& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Iota& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Random& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Dequantise& op, const ir::Node& node, KernelRegistry& registry);
// movement.cpp
Kernel kernel_of(const ir::Concat& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Pad& op, const ir::Node& node, KernelRegistry& registry);
// indexing.cpp
Kernel kernel_of(const ir::Gather& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Scatter& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Resample& op, const ir::Node& node, KernelRegistry& registry);
// reductions.cpp
Kernel kernel_of(const ir::Reduce& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::MapReduce& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::ArgReduce& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Cumulative& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::NonZero& op, const ir::Node& node, KernelRegistry& registry);
// norms.cpp
Kernel kernel_of(const ir::Softmax& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::LayerNorm& op, const ir::Node& node, KernelRegistry& registry);
// ranking.cpp
Kernel kernel_of(const ir::TopK& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Nms& op, const ir::Node& node, KernelRegistry& registry);
// matmul.cpp
Kernel kernel_of(const ir::MatMul& op, const ir::Node& node, KernelRegistry& registry);
// windows.cpp
Kernel kernel_of(const ir::Pool& op, const ir::Node& node, KernelRegistry& registry);
Kernel kernel_of(const ir::Conv& op, const ir::Node& node, KernelRegistry& registry);
// conv_transpose.cpp
Kernel kernel_of(const ir::ConvTranspose& op, const ir::Node& node, KernelRegistry& registry);
// attention.cpp
Kernel kernel_of(const ir::Attention& op, const ir::Node& node, KernelRegistry& registry);
// fusion/compose.cpp
Kernel kernel_of(const ir::Fusion& op, const ir::Node& node, KernelRegistry& registry);
// fourier.cpp
Kernel kernel_of(const ir::Fourier& op, const ir::Node& node, KernelRegistry& registry);

}  // namespace ringlet::gpu::kernels
