// Which instruction set the SIMD kernels use: the best one, unless a test or a switch says
// otherwise.
#pragma once

#include <string_view>
#include <vector>

namespace ringlet::cpu {

// Those that both this machine and this build have, best first. For example "avx2", "sse2".
std::vector<std::string_view> available_isas();

std::string_view current_isa();

// Whether that has one instruction for a dot product of four bytes: see simd/dots-inl.hpp.
bool has_fused_dots();

// Whether the compiler was told that every processor which runs this build has it.
#if defined(__AVX512VNNI__) || (defined(__AVXVNNI__) && !defined(__AVX512F__)) || \
    defined(__ARM_FEATURE_DOTPROD)
constexpr bool assumes_fused_dots = true;
#else
constexpr bool assumes_fused_dots = false;
#endif

// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
#ifdef __aarch64__
constexpr bool left_bytes_are_signed = true;
#else
constexpr bool left_bytes_are_signed = false;
#endif

// Whether the instruction set and this processor multiply pairs of bfloat16, and gain by it.
bool has_bfloat16_dots();

// Holds for the whole process. What was compiled for another instruction set must not run again,
// because packed weights depend on the vector width. Throws if `name` is not available.
void force_isa(std::string_view name);

}  // namespace ringlet::cpu
