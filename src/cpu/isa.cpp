#include "cpu/isa.hpp"

#include <fmt/ranges.h>

#include <array>
#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "cpu/simd/dispatch.hpp"
#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

struct Isa {
  std::string_view name;
  int64_t target;  // Highway's bit for the code that it runs.
  bool has_fused_dots = false;
};

// A build for one machine has only what the compiler was told to assume, which may be none of the
// others.
constexpr int64_t neon_target = HWY_STATIC_TARGET & HWY_ALL_NEON;
constexpr std::array known_isas{Isa{"avx512-vnni", HWY_AVX3, true},
                                Isa{"avx512", HWY_AVX3},
                                Isa{"avx-vnni", HWY_AVX2, true},
                                Isa{"avx2", HWY_AVX2},
                                Isa{"sse2", HWY_SSE2},
                                Isa{"neon-dot", neon_target, true},
                                Isa{"neon", neon_target}};
constexpr Isa native_isa{"native", HWY_STATIC_TARGET, assumes_fused_dots};

// Highway's bits for the targets that this processor runs, and for those with fused dots on it.
struct Machine {
  int64_t targets = HWY_STATIC_TARGET;
  int64_t fused_targets = assumes_fused_dots ? HWY_STATIC_TARGET : 0;
};

Machine this_machine() {
  Machine machine;
#if HWY_ARCH_X86_64
#define HAS(feature) (__builtin_cpu_supports(feature) != 0)
  __builtin_cpu_init();
  const bool avx2 =
      HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("aes") && HAS("pclmul");
  const bool avx512 = avx2 && HAS("avx512f") && HAS("avx512cd") && HAS("avx512vl") &&
                      HAS("avx512dq") && HAS("avx512bw");
  unsigned features = 0;  // Clang before 18 has no name for AVX-VNNI.
  unsigned unused = 0;
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  const bool avx_vnni = (features & bit_AVXVNNI) != 0;
  machine.targets |= (avx2 ? HWY_AVX2 : 0) | (avx512 ? HWY_AVX3 : 0);
  machine.fused_targets |= (avx_vnni ? HWY_AVX2 : 0) | (HAS("avx512vnni") ? HWY_AVX3 : 0);
#undef HAS
#elif HWY_ARCH_ARM_A64 && HWY_OS_LINUX
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) machine.fused_targets |= neon_target;
#endif
  return machine;
}

std::vector<const Isa*> usable_isas() {
  const Machine machine = this_machine();
  std::vector<const Isa*> usable;
  for (const Isa& isa : known_isas) {
    const bool runs = (machine.targets & HWY_TARGETS & isa.target) != 0;
    const bool multiplies =
        isa.has_fused_dots ? (machine.fused_targets & isa.target) != 0 : !assumes_fused_dots;
    if (runs && multiplies) usable.push_back(&isa);
  }
  if (usable.empty()) usable.push_back(&native_isa);
  return usable;
}

const Isa* isa_named(std::string_view name) {
  for (const Isa* isa : usable_isas()) {
    if (isa->name == name) return isa;
  }
  fail(ErrorKind::invalid_input, "the instruction set {} is not available; the choices are {}",
       quote(name), fmt::join(available_isas(), ", "));
}

const Isa* initial_isa() {
  const std::string& asked = debug_switches().isa;
  return asked.empty() ? usable_isas().front() : isa_named(asked);
}

std::atomic<const Isa*>& isa_in_use() {
  static std::atomic<const Isa*> isa = initial_isa();
  return isa;
}

}  // namespace

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const Isa* isa : usable_isas()) names.push_back(isa->name);
  return names;
}

std::string_view current_isa() { return isa_in_use().load()->name; }

bool has_fused_dots() { return isa_in_use().load()->has_fused_dots; }

// Intel's cores issue at most half as many of these instructions as they do float32 multiply-adds.
bool has_bfloat16_dots() {
#if HWY_ARCH_X86_64
  return current_simd_target() <= HWY_AVX3 && has_fused_dots() &&
         __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

void force_isa(std::string_view name) { isa_in_use() = isa_named(name); }

int64_t current_simd_target() { return isa_in_use().load()->target; }

}  // namespace ringlet::cpu
