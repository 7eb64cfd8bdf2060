#include "cpu/integer/microkernels.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "cpu/products/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/integer/microkernels.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::integer::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

enum class Form : uint8_t {
  pairs,        // Widened to 16 bits.
  quads,        // One VNNI instruction.
  small_quads,  // By way of 16-bit sums of pairs, which only small weights keep from saturating.
};

constexpr bool has_vnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
constexpr bool has_byte_pairs = HWY_ARCH_X86 && HWY_TARGET != HWY_SSE2;
constexpr Form usual_form = has_vnni ? Form::quads : Form::pairs;
constexpr Form small_form = has_byte_pairs && !has_vnni ? Form::small_quads : usual_form;

template <Form Kind>
using Staged = std::conditional_t<Kind == Form::pairs, int16_t, uint8_t>;
template <Form Kind>
constexpr int64_t group_of = 4 / sizeof(Staged<Kind>);

using D = hn::ScalableTag<int32_t>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t lanes = hn::MaxLanes(d);
// The sums take 12 of 16 registers, or 24 of the 32 that come with 512-bit vectors.
constexpr int vectors = lanes >= 16 ? 4 : 2;
constexpr int64_t width = vectors * lanes;

template <Form Kind>
HWY_INLINE V load_weights(const int8_t* from) {
  using Narrow = hn::Repartition<Staged<Kind>, D>;
  const hn::Rebind<int8_t, Narrow> bytes;
  if constexpr (sizeof(hn::TFromD<Narrow>) == 1) {
    return hn::BitCast(d, hn::LoadU(bytes, from));
  } else {
    return hn::BitCast(d, hn::PromoteTo(Narrow(), hn::LoadU(bytes, from)));
  }
}

// As a float, a word is broadcast by the load unit alone on AMD's cores.
HWY_INLINE V broadcast(const int32_t* word) {
  return hn::BitCast(d, hn::Set(hn::RebindToFloat<D>(), std::bit_cast<float>(*word)));
}

template <Form Kind>
HWY_INLINE V accumulate(V a, V b, V sum) {
  const hn::Repartition<int16_t, D> halves;
  const auto a_bytes = hn::BitCast(hn::Repartition<uint8_t, D>(), a);
  const auto b_bytes = hn::BitCast(hn::Repartition<int8_t, D>(), b);
  if constexpr (Kind == Form::quads) {
    return hn::SumOfMulQuadAccumulate(d, a_bytes, b_bytes, sum);
  } else if constexpr (Kind == Form::small_quads) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(halves, a_bytes, b_bytes);
    return hn::Add(sum, hn::WidenMulPairwiseAdd(d, pairs, hn::Set(halves, 1)));
  } else {
    return hn::Add(sum, hn::WidenMulPairwiseAdd(d, hn::BitCast(halves, a), hn::BitCast(halves, b)));
  }
}

template <Form Kind, int Rows>
void multiply_rows(const Tile& given) {
  constexpr int64_t group = group_of<Kind>;
  const Tile tile = given;
  const auto* column_terms = reinterpret_cast<const int32_t*>(tile.panel);
  std::array<std::array<V, vectors>, Rows> sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * vectors; ++i) {
    const int row = i / vectors;
    const int v = i % vectors;
    sums[row][v] = hn::Add(hn::Set(d, tile.row_terms[row]), hn::LoadU(d, column_terms + v * lanes));
  }
  const auto* b = reinterpret_cast<const int8_t*>(column_terms + width);
  const int64_t groups = tile.groups;
  for (const int32_t* a = tile.rows; a != tile.rows + groups; ++a, b += width * group) {
    std::array<V, vectors> weights;
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) weights[v] = load_weights<Kind>(b + v * lanes * group);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const V word = broadcast(a + row * groups);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v)
        sums[row][v] = accumulate<Kind>(word, weights[v], sums[row][v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * vectors; ++i) {
    const int row = i / vectors;
    const int v = i % vectors;
    hn::StoreU(sums[row][v], d, tile.sums + row * tile.sums_row + v * lanes);
  }
}

template <Form Kind>
void multiply(const Tile& tile) {
  static constexpr std::array<void (*)(const Tile&), tile_rows> by_rows{
      multiply_rows<Kind, 1>, multiply_rows<Kind, 2>, multiply_rows<Kind, 3>,
      multiply_rows<Kind, 4>, multiply_rows<Kind, 5>, multiply_rows<Kind, 6>};
  by_rows[tile.row_count - 1](tile);
}

// Cuts the panels into `Streams` runs, and leaves those that remain to fewer streams.
template <Form Kind, int Streams = memory_streams>
void multiply_row(const Tile& given, int64_t count) {
  constexpr int64_t group = group_of<Kind>;
  Tile tile = given;
  const int64_t panel_bytes = width * (4 + tile.groups * group);
  const int64_t run = count / Streams;
  const int64_t run_bytes = run * panel_bytes;
  for (int64_t panel = 0; panel < run; ++panel) {
    const auto* b = reinterpret_cast<const int8_t*>(tile.panel + panel * panel_bytes);
    std::array<V, Streams * vectors> sums;
#pragma GCC unroll 16
    for (int i = 0; i < Streams * vectors; ++i) {
      const auto* column_terms = reinterpret_cast<const int32_t*>(b + i / vectors * run_bytes);
      sums[i] =
          hn::Add(hn::Set(d, tile.row_terms[0]), hn::LoadU(d, column_terms + i % vectors * lanes));
    }
    b += width * 4;
    for (const int32_t* a = tile.rows; a != tile.rows + tile.groups; ++a, b += width * group) {
      const V word = broadcast(a);
#pragma GCC unroll 16
      for (int i = 0; i < Streams * vectors; ++i) {
        const int8_t* from = b + i / vectors * run_bytes + i % vectors * lanes * group;
        sums[i] = accumulate<Kind>(word, load_weights<Kind>(from), sums[i]);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Streams * vectors; ++i) {
      hn::StoreU(sums[i], d, tile.sums + (panel + i / vectors * run) * width + i % vectors * lanes);
    }
  }
  if constexpr (Streams > 1) {
    tile.panel += Streams * run_bytes;
    tile.sums += Streams * run * width;
    multiply_row<Kind, Streams - 1>(tile, count % Streams);
  }
}

template <Form Kind>
int32_t stage(const uint8_t* from, int64_t depth, uint8_t flip, int32_t* words) {
  using T = Staged<Kind>;
  constexpr int64_t group = group_of<Kind>;
  const hn::Repartition<T, D> staged;
  const hn::Rebind<uint8_t, decltype(staged)> bytes;
  const hn::Repartition<uint64_t, decltype(bytes)> eights;
  auto* to = reinterpret_cast<std::byte*>(words);
  auto totals = hn::Zero(eights);
  int64_t at = 0;
  for (; at + lanes * group <= depth; at += lanes * group) {
    const auto x = hn::Xor(hn::LoadU(bytes, from + at), hn::Set(bytes, flip));
    totals = hn::Add(totals, hn::SumsOf8(x));
    if constexpr (sizeof(T) == 1) {
      hn::StoreU(hn::BitCast(d, x), d, words + at / group);
    } else {
      hn::StoreU(hn::BitCast(d, hn::PromoteTo(staged, x)), d, words + at / group);
    }
  }
  uint64_t total = hn::ReduceSum(eights, totals);
  for (; at < depth || at % group != 0; ++at) {
    const auto x = static_cast<T>(at < depth ? from[at] ^ flip : 0);
    std::memcpy(to + at * sizeof x, &x, sizeof x);
    total += x;
  }
  return static_cast<int32_t>(total);
}

template <Form Kind>
void interleave(const uint8_t* const* rows, int64_t column, uint8_t flip, uint8_t* to) {
  const hn::CappedTag<uint8_t, width> bytes;
  const auto row = [&](int index) HWY_ATTR {
    return hn::Xor(hn::LoadU(bytes, rows[index] + column), hn::Set(bytes, flip));
  };
  static_assert(hn::MaxLanes(bytes) == width);
  if constexpr (group_of<Kind> == 4) {
    hn::StoreInterleaved4(row(0), row(1), row(2), row(3), bytes, to);
  } else {
    hn::StoreInterleaved2(row(0), row(1), bytes, to);
  }
}

template <Form Kind>
constexpr Microkernels table{group_of<Kind>,     width,       multiply<Kind>,
                             multiply_row<Kind>, stage<Kind>, interleave<Kind>};

const Microkernels* find_microkernels(bool has_small_weights) {
  return has_small_weights ? &table<small_form> : &table<usual_form>;
}

}  // namespace
}  // namespace ringlet::cpu::integer::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu::integer {

HWY_EXPORT(find_microkernels);

const Microkernels& microkernels(bool has_small_weights) {
  return *HWY_DYNAMIC_DISPATCH(find_microkernels)(has_small_weights);
}

}  // namespace ringlet::cpu::integer
#endif
