// Puts nodes into a fusion that runs only if a condition holds.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace ringlet::gpu {

// The nodes are one loop, or else steps and their views, in order, which no node between them
// reads. Values have been placed, and all the fusion's captures and results will be on the device.
// Gives false, and fuses nothing, if nothing uses the nodes' results.
bool fuse_under_guard(const std::vector<ir::Node*>& nodes, const ir::Extent& guard);

}  // namespace ringlet::gpu
