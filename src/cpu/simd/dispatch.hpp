// Calls the version of a SIMD function that suits the instruction set in use. A SIMD file includes
// this first.
#pragma once

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86 && !defined(HWY_COMPILE_ONLY_STATIC)
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#endif

#include <hwy/detect_targets.h>

#include <cstdint>

namespace ringlet::cpu {

int64_t current_simd_target();  // Highway's bit for it. A better one has a lower bit.

}  // namespace ringlet::cpu

#define RINGLET_IF_TARGET(target, space, function) \
  current_simd_target() <= (target) ? &space::function:

#if HWY_TARGETS & HWY_AVX3
#define RINGLET_IF_AVX512(function) RINGLET_IF_TARGET(HWY_AVX3, N_AVX3, function)
#else
#define RINGLET_IF_AVX512(function)
#endif
#if HWY_TARGETS & HWY_AVX2
#define RINGLET_IF_AVX2(function) RINGLET_IF_TARGET(HWY_AVX2, N_AVX2, function)
#else
#define RINGLET_IF_AVX2(function)
#endif

#define RINGLET_DISPATCH(function) \
  (RINGLET_IF_AVX512(function) RINGLET_IF_AVX2(function) & HWY_STATIC_DISPATCH(function))
