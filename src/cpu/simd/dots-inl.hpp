// Dot products of bytes, four to each i32 lane, on every instruction set.
//
// A kernel is a template on `Dot`, and is chosen by
//
//   has_fused_dots() ? kernel<best_dot> : kernel<plain_dot>
//
// which instantiates it only once where the two are the same. The fused instructions are spelt in
// assembly, so that no file is compiled again for the extensions that bring them.
#include "cpu/isa.hpp"

#if defined(RINGLET_CPU_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_DOTS_INL
#undef RINGLET_CPU_SIMD_DOTS_INL
#else
#define RINGLET_CPU_SIMD_DOTS_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::dots {

namespace hn = hwy::HWY_NAMESPACE;

// Every operand travels as a vector of words. The left one's bytes are `LeftByte`, and the right
// one's are always signed. So values below 128 may be on the left everywhere.
using LeftByte = std::conditional_t<left_bytes_are_signed, int8_t, uint8_t>;
using Words = hn::ScalableTag<int32_t>;
using Halves = hn::Repartition<int16_t, Words>;
using Vector = hn::Vec<Words>;
using PairSums = hn::Vec<Halves>;
constexpr Words words;
constexpr Halves halves;
constexpr int64_t lanes = hn::MaxLanes(words);

enum class Dot : uint8_t {
  fused,   // One exact instruction: VNNI's vpdpbusd, or Arm's sdot.
  paired,  // `pair_sums` and then `add_pair_sums`, so exact only where a pair fits 16 bits.
};

constexpr bool can_fuse = (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64;
constexpr Dot best_dot = can_fuse ? Dot::fused : Dot::paired;
constexpr Dot plain_dot = assumes_fused_dots ? best_dot : Dot::paired;

// The sum of each two neighbouring products, which must fit 16 bits. While they still do, a kernel
// may add several such vectors before it widens them.
HWY_INLINE PairSums pair_sums(Vector left, Vector right) {
  const auto a = hn::BitCast(hn::Repartition<LeftByte, Words>(), left);
  const auto b = hn::BitCast(hn::Repartition<int8_t, Words>(), right);
#if HWY_ARCH_ARM_A64
  return PairSums(
      vpaddq_s16(vmull_s8(vget_low_s8(a.raw), vget_low_s8(b.raw)), vmull_high_s8(a.raw, b.raw)));
#else
  return hn::SatWidenMulPairwiseAdd(halves, a, b);
#endif
}

HWY_INLINE Vector add_pair_sums(PairSums pairs, Vector sum) {
#if HWY_ARCH_ARM_A64
  return Vector(vpadalq_s16(sum.raw, pairs.raw));
#else
  return hn::Add(sum, hn::WidenMulPairwiseAdd(words, pairs, hn::Set(halves, 1)));
#endif
}

// Adds to each lane of `sum` the four products of that lane's bytes.
template <Dot Kind>
HWY_INLINE Vector add_dots(Vector left, Vector right, Vector sum) {
  if constexpr (Kind == Dot::paired) {
    return add_pair_sums(pair_sums(left, right), sum);
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#elif defined(__ARM_FEATURE_DOTPROD)
    sum.raw = vdotq_s32(sum.raw, vreinterpretq_s8_s32(left.raw), vreinterpretq_s8_s32(right.raw));
#elif HWY_ARCH_ARM_A64
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(left.raw), "w"(right.raw));
#endif
    return sum;
  }
}

// The same for two products of 16-bit numbers, which is exact for any bytes.
HWY_INLINE Vector add_half_dots(Vector left, Vector right, Vector sum) {
  return hn::Add(
      sum, hn::WidenMulPairwiseAdd(words, hn::BitCast(halves, left), hn::BitCast(halves, right)));
}

// The four bytes at `from`, which may have any alignment, in every lane.
HWY_INLINE Vector broadcast_word(const void* from) {
  float word = 0;  // As a float, a word is broadcast by the load unit alone on AMD's cores.
  hwy::CopyBytes<sizeof word>(static_cast<const uint8_t*>(from), &word);
  return hn::BitCast(words, hn::Set(hn::RebindToFloat<Words>(), word));
}

// A vector's worth of bytes, at any alignment.
HWY_INLINE Vector load_bytes(const void* from) {
  return hn::BitCast(
      words, hn::LoadU(hn::Repartition<uint8_t, Words>(), static_cast<const uint8_t*>(from)));
}

}  // namespace ringlet::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#endif
