// How large a model may be. docs/limits.md states each of these, and what lies beyond it.
#pragma once

#include <cstdint>

namespace ringlet::limits {

constexpr int64_t mebibyte = int64_t{1} << 20;

// Real models nest a handful of bodies. Every recursive walk has stack enough for this many.
constexpr int nesting = 1000;
// With functions inlined. This is some twenty times the largest real graphs.
constexpr int64_t nodes = 2'000'000;
// Of the names and attributes that inlining copies.
constexpr int64_t inlined_bytes = 2048 * mebibyte;

constexpr int rank = 64;  // NumPy's limit too.
// Of an operand that lists extents, axes or pads.
constexpr int64_t listed_extents = 4096;
// Divisions, minima and the like within each other, in one extent. A real network has a few for
// each layer that changes the size.
constexpr int extent_depth = 2000;
// Those two depths are for a stack of 8 MiB. This gives the share of one that fits this thread's.
int on_this_stack(int depth);

// Constants may take this many times the weights' own bytes, and more by one of the following.
// Unpacking two bits to a float32 multiplies by 16, and a packed copy doubles that.
constexpr int64_t weight_growth = 32;
constexpr int64_t folded_bytes = 32 * mebibyte;      // Past this, nodes are left to be run.
constexpr int64_t sparse_bytes = 128 * mebibyte;     // Of sparse tensors, made dense.
constexpr int64_t repeated_bytes = 1024 * mebibyte;  // Of weights that only repeat a constant.
constexpr int64_t compiled_bytes = 2048 * mebibyte;  // Of everything.

}  // namespace ringlet::limits
