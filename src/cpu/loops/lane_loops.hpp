// A loop with independent lanes as one kernel. A thread takes a slice of the lanes through all the
// iterations and meets no other on the way, and the slice's carried values stay in its L1.
#pragma once

#include <optional>

#include "ir/analysis/lanes.hpp"
#include "lower/target.hpp"

namespace ringlet::cpu {

constexpr std::string_view lanes_kind = "lanes";  // Of the fusion nodes that hold such loops.

// The lanes that the kernel would share out. Nothing if it cannot run the loop, or would not gain.
std::optional<ir::Lanes> lanes_to_fuse(const ir::Node& loop);

// The passes, in their order. The first leaves dead code.
void move_lanes_last(ir::Function& function);
void fuse_lane_loops(ir::Function& function);

runtime::Kernel lanes_kernel(const ir::Node& fusion, const lower::Target& target);

}  // namespace ringlet::cpu
