// Moves between one vector of bytes and four vectors of words.
//
// The cheap instructions for that keep within blocks of 16 bytes. So in "block order", each block
// of vector i stands for bytes 4 i to 4 i + 3 of the same block.
#if defined(RINGLET_CPU_SIMD_QUARTERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_QUARTERS_INL
#undef RINGLET_CPU_SIMD_QUARTERS_INL
#else
#define RINGLET_CPU_SIMD_QUARTERS_INL
#endif

#include <array>

#include "cpu/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::dots {

using Bytes = hn::Repartition<uint8_t, Words>;
using ByteVector = hn::Vec<Bytes>;
using Quarters = std::array<Vector, 4>;
constexpr Bytes bytes;

// Words in block order, each with one byte of every argument, the first lowest.
HWY_INLINE Quarters interleave_bytes(ByteVector a, ByteVector b, ByteVector c, ByteVector d) {
  const auto low_ab = hn::BitCast(halves, hn::InterleaveLower(bytes, a, b));
  const auto high_ab = hn::BitCast(halves, hn::InterleaveUpper(bytes, a, b));
  const auto low_cd = hn::BitCast(halves, hn::InterleaveLower(bytes, c, d));
  const auto high_cd = hn::BitCast(halves, hn::InterleaveUpper(bytes, c, d));
  return {hn::BitCast(words, hn::InterleaveLower(halves, low_ab, low_cd)),
          hn::BitCast(words, hn::InterleaveUpper(halves, low_ab, low_cd)),
          hn::BitCast(words, hn::InterleaveLower(halves, high_ab, high_cd)),
          hn::BitCast(words, hn::InterleaveUpper(halves, high_ab, high_cd))};
}

// Words that are in block order, in the order of the bytes that they stand for.
HWY_INLINE Quarters in_order(const Quarters& x) {
  if constexpr (lanes == 4) return x;
  const Quarters pairs{
      hn::InterleaveEvenBlocks(words, x[0], x[1]), hn::InterleaveEvenBlocks(words, x[2], x[3]),
      hn::InterleaveOddBlocks(words, x[0], x[1]), hn::InterleaveOddBlocks(words, x[2], x[3])};
  if constexpr (lanes == 8) return pairs;
  return {hn::ConcatLowerLower(words, pairs[1], pairs[0]),
          hn::ConcatLowerLower(words, pairs[3], pairs[2]),
          hn::ConcatUpperUpper(words, pairs[1], pairs[0]),
          hn::ConcatUpperUpper(words, pairs[3], pairs[2])};
}

// Each word plus `shift`, saturated to an unsigned byte. The words are in block order.
HWY_INLINE ByteVector saturate_to_bytes(const Quarters& x, PairSums shift) {
  return hn::ReorderDemote2To(bytes,
                              hn::SaturatedAdd(hn::ReorderDemote2To(halves, x[0], x[1]), shift),
                              hn::SaturatedAdd(hn::ReorderDemote2To(halves, x[2], x[3]), shift));
}

// Mends the order of bytes that were saturated from words which were not in block order, but in
// their own.
HWY_INLINE ByteVector undo_block_order(ByteVector x) {
  if constexpr (lanes == 4) return x;
  const Vector lane = hn::Iota(words, 0);
  constexpr int shift = lanes == 16 ? 2 : 1;  // A vector has 2 to this power blocks.
  const Vector block = hn::And(lane, hn::Set(words, (1 << shift) - 1));
  const Vector source = hn::Or(hn::ShiftLeft<2>(block), hn::ShiftRight<shift>(lane));
  return hn::BitCast(
      bytes, hn::TableLookupLanes(hn::BitCast(words, x), hn::IndicesFromVec(words, source)));
}

}  // namespace ringlet::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#endif
