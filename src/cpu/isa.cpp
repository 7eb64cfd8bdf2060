// Detects instruction sets, and defines the two functions that Highway's run-time dispatch would
// otherwise take from its library.
#include "cpu/isa.hpp"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <array>
#include <atomic>

#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::cpu {
namespace {

struct Isa {
  std::string_view name;
  int64_t target;  // Highway's bit for it.
};

// Off x86, and in a build for one machine, there is only what the compiler was told to assume.
constexpr std::array known_isas{Isa{"avx512-vnni", HWY_AVX3_DL},
                                Isa{"avx512", HWY_AVX3},
                                Isa{"avx2", HWY_AVX2},
                                Isa{"sse2", HWY_SSE2},
                                Isa{"neon", HWY_NEON_WITHOUT_AES},
                                Isa{"native", HWY_STATIC_TARGET}};

int64_t machine_targets() {
  int64_t targets = HWY_STATIC_TARGET;
#if HWY_ARCH_X86_64
#define HAS(feature) (__builtin_cpu_supports(feature) != 0)
  __builtin_cpu_init();
  const bool avx2 =
      HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("aes") && HAS("pclmul");
  const bool avx512 = avx2 && HAS("avx512f") && HAS("avx512cd") && HAS("avx512vl") &&
                      HAS("avx512dq") && HAS("avx512bw");
  const bool vnni = avx512 && HAS("avx512vnni") && HAS("avx512vbmi") && HAS("avx512vbmi2") &&
                    HAS("avx512bitalg") && HAS("avx512vpopcntdq") && HAS("gfni") &&
                    HAS("vpclmulqdq");
#undef HAS
  targets |= (avx2 ? HWY_AVX2 : 0) | (avx512 ? HWY_AVX3 : 0) | (vnni ? HWY_AVX3_DL : 0);
#endif
  return targets;
}

std::vector<Isa> usable_isas() {
  std::vector<Isa> usable;
  int64_t targets = machine_targets() & HWY_TARGETS;
  for (const Isa& isa : known_isas) {
    if ((targets & isa.target) != 0) usable.push_back(isa);
    targets &= ~isa.target;
  }
  return usable;
}

int64_t target_named(std::string_view name) {
  for (const Isa& isa : usable_isas()) {
    if (isa.name == name) return isa.target;
  }
  fail(ErrorKind::invalid_input, "the instruction set {} is not available; the choices are {}",
       quote(name), fmt::join(available_isas(), ", "));
}

int64_t initial_target() {
  const std::string& asked = debug_switches().isa;
  return asked.empty() ? usable_isas().front().target : target_named(asked);
}

std::atomic<int64_t>& current_target() {
  static std::atomic<int64_t> target = initial_target();
  return target;
}

}  // namespace

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const Isa& isa : usable_isas()) names.push_back(isa.name);
  return names;
}

std::string_view current_isa() {
  for (const Isa& isa : known_isas) {
    if (isa.target == current_target()) return isa.name;
  }
  fail(ErrorKind::internal, "the current instruction set has no name");
}

// Intel's cores issue at most half as many of these instructions as they do float32 multiply-adds.
bool has_bfloat16_dots() {
#if HWY_ARCH_X86_64
  return current_target() <= HWY_AVX3_DL && __builtin_cpu_supports("avx512bf16") != 0 &&
         __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

void force_isa(std::string_view name) {
  current_target() = target_named(name);
  hwy::GetChosenTarget().Update(current_target());
}

}  // namespace ringlet::cpu

hwy::ChosenTarget& hwy::GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

int64_t hwy::SupportedTargets() { return ringlet::cpu::current_target(); }
