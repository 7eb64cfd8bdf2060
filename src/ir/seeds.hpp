// The seeds of `random`.
#pragma once

#include <cstdint>
#include <limits>

namespace ringlet::ir {

// Stands for a seed that each process draws for itself. One that was drawn at import would be saved
// with the IR, and give every process the same noise.
constexpr int64_t unseeded = std::numeric_limits<int64_t>::max();

// What a kernel starts from: the seed itself, unless that is `unseeded`.
uint64_t drawn_seed(int64_t seed);

}  // namespace ringlet::ir
