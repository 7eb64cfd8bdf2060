// Pools and convolutions that are computed a plane at a time, with vectors along the image's lines.
// That suits an image with too few channels to fill a vector, and one that arrives and leaves with
// its channels first, which then need not be transposed.
#pragma once

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

constexpr std::string_view planes_kind = "planes";  // Of their fusion nodes.
constexpr size_t plane_axes = 3;                    // The most spatial axes that they may have.

// Puts each such node into a fusion, which keeps its weights from being packed.
void find_planes(ir::Function& function);
bool is_in_planes(const ir::Node& node);

// The fusion's region has the node, perhaps a map of a pool's result, and perhaps a transpose.
runtime::Kernel planes_kernel(const ir::Node& fusion);

}  // namespace ringlet::cpu
