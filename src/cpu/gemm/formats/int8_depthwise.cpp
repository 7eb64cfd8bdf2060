// The microkernel of an 8-bit depthwise convolution.
//
// It interleaves a vector of channels from each of a few taps, so that a lane holds one channel of
// them all. Interleaving keeps within blocks of 16 bytes, so the weights are packed in the order in
// which it leaves the channels, and only the finished sums are put back in theirs.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/gemm/formats/int8_kernels.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/formats/int8_depthwise.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/quarters-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::dots {
namespace {

constexpr int64_t channels = 4 * lanes;  // Of a panel.
constexpr int64_t group_bytes = channels * word_bytes;

// A group is four taps as bytes, if the operands' types suit a fused dot. Otherwise it is two, as
// unsigned pixels and signed weights of 16 bits.
template <int Group>
int64_t depthwise_panel_bytes(int64_t taps) {
  return group_bytes * (1 + divide_up(taps, Group));
}

template <int Group>
void pack_depthwise(const Matrices& from, int64_t first, DType left, std::byte* to) {
  using Weight = std::conditional_t<Group == 4, int8_t, int16_t>;
  const int64_t taps = std::ssize(from.tap_offsets);
  const int alpha = Group == 2 && left == DType::i8 ? -128 : 0;
  std::fill_n(to, depthwise_panel_bytes<Group>(taps), std::byte{0});
  for (int64_t channel = 0; channel < std::min(channels, from.columns - first); ++channel) {
    std::byte* word = to + (channel % 16 / 4 * lanes + channel / 16 * 4 + channel % 4) * word_bytes;
    uint32_t term = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const std::byte code =
          from.data[from.tap_offsets[tap] + (first + channel) * from.column_step];
      const auto weight = static_cast<Weight>(from.dtype == DType::u8 ? static_cast<uint8_t>(code)
                                                                      : static_cast<int8_t>(code));
      std::memcpy(word + (1 + tap / Group) * group_bytes + tap % Group * sizeof weight, &weight,
                  sizeof weight);
      term += alpha * weight;
    }
    std::memcpy(word, &term, sizeof term);
  }
}

template <int Group, bool IsWhole>
HWY_INLINE void multiply_panel(const Tile& tile, const std::byte* panel, int64_t first,
                               size_t count, int32_t* to) {
  const int64_t last_tap = tile.taps - 1;
  const int64_t step = tile.c_row_step;
  const int64_t* offsets = tile.a_offsets;
  const float* image = displaced(tile.a, first);
  const auto flip = hn::Set(bytes, tile.b_layout->left == DType::i8 ? 0x80 : 0);
  for (const int64_t* end = offsets + tile.rows; offsets != end; ++offsets, to += step) {
    // A tap past the last has weights of zero.
    const auto pixel = [&](int64_t tap) HWY_ATTR {
      const auto* from = reinterpret_cast<const uint8_t*>(
          displaced(image, offsets[std::min(tap, last_tap) * tile_rows]));
      const auto x = IsWhole ? hn::LoadU(bytes, from) : hn::LoadN(bytes, from, count);
      return Group == 4 ? x : hn::Xor(x, flip);
    };
    const std::byte* b = panel;
    Quarters sums;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) sums[i] = load_bytes(b + i * channels);
    for (int64_t tap = 0; tap <= last_tap; tap += Group) {
      b += group_bytes;
      const Quarters x =
          Group == 4
              ? interleave_bytes(pixel(tap), pixel(tap + 1), pixel(tap + 2), pixel(tap + 3))
              : interleave_bytes(pixel(tap), hn::Zero(bytes), pixel(tap + 1), hn::Zero(bytes));
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Vector weights = load_bytes(b + i * channels);
        sums[i] = Group == 4 ? add_dots<best_dot>(x[i], weights, sums[i])
                             : add_half_dots(x[i], weights, sums[i]);
      }
    }
    sums = in_order(sums);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) hn::StoreU(sums[i], words, to + i * lanes);
  }
}

template <int Group>
void multiply_depthwise(const Tile& tile) {
  const int64_t first = (tile.b - tile.b_header) / tile.b_panel_step * channels;
  auto* sums = reinterpret_cast<int32_t*>(tile.c);
  const std::byte* panel = tile.b;
  int64_t done = 0;
  for (; done + channels <= tile.columns; done += channels, panel += tile.b_panel_step) {
    multiply_panel<Group, true>(tile, panel, first + done, channels, sums + done);
  }
  if (done == tile.columns) return;
  multiply_panel<Group, false>(tile, panel, first + done, tile.columns - done, sums + done);
}

template <int Group>
constexpr DepthwiseKernels depthwise_table{channels, depthwise_panel_bytes<Group>,
                                           pack_depthwise<Group>, multiply_depthwise<Group>};

const DepthwiseKernels* find_depthwise_kernels(DType left, DType weights) {
  const bool fuses = has_fused_dots() && left == left_byte_type && weights == DType::i8;
  constexpr int fused_group = can_fuse ? 4 : 2;
  return fuses ? &depthwise_table<fused_group> : &depthwise_table<2>;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const DepthwiseKernels& depthwise_kernels(DType left, DType weights) {
  return *RINGLET_DISPATCH(dots::find_depthwise_kernels)(left, weights);
}

}  // namespace ringlet::cpu
#endif
