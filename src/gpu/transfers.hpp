// The two kernels that move the runtime's own data. As kernels, they can be part of a graph.
#pragma once

#include "gpu/launch.hpp"

namespace ringlet::gpu {

// (to, from; unit, count, then three extents, four steps of `to` and four of `from`) copies `count`
// units of 1, 2, 4, 8 or 16 bytes. Axes go from the innermost, whose extent is given, to the
// outermost, whose extent is not. Steps are in bytes.
Source strided_copy_source(Dialect dialect);
constexpr size_t copy_axes = 4;

// (to; bytes, then words) writes a few bytes that arrive as arguments.
Source store_source(Dialect dialect);
constexpr size_t stored_words = 8;

}  // namespace ringlet::gpu
