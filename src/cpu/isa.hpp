// Which instruction set the SIMD kernels use: the best one, unless a test or a switch says
// otherwise.
#pragma once

#include <string_view>
#include <vector>

namespace ringlet::cpu {

// Those that both this machine and this build have, best first. For example "avx2", "sse2".
std::vector<std::string_view> available_isas();

std::string_view current_isa();

// Whether that and this processor multiply pairs of bfloat16, and gain by it.
bool has_bfloat16_dots();

// Holds for the whole process. What was compiled for another instruction set must not run again,
// because packed weights depend on the vector width. Throws if `name` is not available.
void force_isa(std::string_view name);

}  // namespace ringlet::cpu
