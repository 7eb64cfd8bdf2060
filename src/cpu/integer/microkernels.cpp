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

template <Form Kind>
int64_t marks_offset(int64_t groups) {
  return width * (4 + groups * group_of<Kind>);
}

template <Form Kind>
int64_t panel_bytes(int64_t groups) {
  return marks_offset<Kind>(groups) + (Kind == Form::small_quads ? whole_lines(groups / 2) : 0);
}

// The products of two groups, each added to its neighbour and to those of the other group.
[[maybe_unused]] HWY_INLINE auto sum_in_16_bits(V a, V b, V next_a, V next_b) {
  const hn::Repartition<int16_t, D> halves;
  const auto pairs = [&](V x, V y) HWY_ATTR {
    return hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(hn::Repartition<uint8_t, D>(), x),
                                      hn::BitCast(hn::Repartition<int8_t, D>(), y));
  };
  return hn::Add(pairs(a, b), pairs(next_a, next_b));
}

// A sum is at its extremes when the rows are 255 at all its weights of one sign, and 0 at the rest.
template <Form Kind>
void mark([[maybe_unused]] std::byte* panel, [[maybe_unused]] int64_t groups) {
  if constexpr (Kind == Form::small_quads) {
    const hn::Repartition<int8_t, D> bytes;
    const hn::Repartition<int16_t, D> halves;
    const V ones = hn::BitCast(d, hn::Set(bytes, 1));
    const auto* b = reinterpret_cast<const int8_t*>(panel) + width * 4;
    for (int64_t pair = 0; pair < groups / 2; ++pair, b += width * 8) {
      auto most = hn::Zero(halves);
      for (int v = 0; v < vectors; ++v) {
        const auto first = hn::LoadU(bytes, b + v * lanes * 4);
        const auto second = hn::LoadU(bytes, b + (width + v * lanes) * 4);
        const auto positive_sum = [&](auto x, auto y) HWY_ATTR {
          return sum_in_16_bits(ones, hn::BitCast(d, hn::ZeroIfNegative(x)), ones,
                                hn::BitCast(d, hn::ZeroIfNegative(y)));
        };
        most = hn::Max(most, positive_sum(first, second));
        most = hn::Max(most, positive_sum(hn::Neg(first), hn::Neg(second)));
      }
      const bool fits = hn::AllFalse(halves, hn::Gt(most, hn::Set(halves, INT16_MAX / 255)));
      panel[marks_offset<Kind>(groups) + pair] = std::byte{!fits};
    }
  }
}

template <int Rows>
using Sums = std::array<std::array<V, vectors>, Rows>;

// The rows of `a` are `groups` words apart.
template <Form Kind, int Rows>
HWY_INLINE void add_group(Sums<Rows>& sums, const int32_t* a, int64_t groups, const int8_t* b) {
  std::array<V, vectors> weights;
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) weights[v] = load_weights<Kind>(b + v * lanes * group_of<Kind>);
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const V word = broadcast(a + row * groups);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v)
      sums[row][v] = accumulate<Kind>(word, weights[v], sums[row][v]);
  }
}

// Takes three multiplies where two add_group() take four.
template <int Rows>
HWY_INLINE void add_two_groups(Sums<Rows>& sums, const int32_t* a, int64_t groups,
                               const int8_t* b) {
  const hn::Repartition<int16_t, D> halves;
  std::array<V, 2 * vectors> weights;
#pragma GCC unroll 8
  for (int v = 0; v < 2 * vectors; ++v)
    weights[v] = load_weights<Form::small_quads>(b + v * lanes * 4);
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const V word = broadcast(a + row * groups);
    const V next = broadcast(a + row * groups + 1);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      const auto both = sum_in_16_bits(word, weights[v], next, weights[vectors + v]);
      sums[row][v] = hn::Add(sums[row][v], hn::WidenMulPairwiseAdd(d, both, hn::Set(halves, 1)));
    }
  }
}

template <Form Kind, int Rows>
HWY_INLINE void multiply_rows(const Tile& given) {
  constexpr int64_t group_bytes = width * group_of<Kind>;
  const Tile tile = given;
  const auto* column_terms = reinterpret_cast<const int32_t*>(tile.panel);
  Sums<Rows> sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * vectors; ++i) {
    const int row = i / vectors;
    const int v = i % vectors;
    sums[row][v] = hn::Add(hn::Set(d, tile.row_terms[row]), hn::LoadU(d, column_terms + v * lanes));
  }
  const int64_t groups = tile.groups;
  const int32_t* a = tile.rows;
  const auto* b = reinterpret_cast<const int8_t*>(column_terms + width);
  if constexpr (Kind == Form::small_quads) {
    const std::byte* is_large = tile.panel + marks_offset<Kind>(groups);
    for (; a != tile.rows + (groups & -2); a += 2, b += 2 * group_bytes) {
      if (*is_large++ == std::byte{0}) [[likely]] {
        add_two_groups<Rows>(sums, a, groups, b);
      } else {
#pragma GCC unroll 1
        for (int i = 0; i < 2; ++i) add_group<Kind, Rows>(sums, a + i, groups, b + i * group_bytes);
      }
    }
  }
  for (; a != tile.rows + groups; ++a, b += group_bytes) add_group<Kind, Rows>(sums, a, groups, b);
#pragma GCC unroll 24
  for (int i = 0; i < Rows * vectors; ++i) {
    const int row = i / vectors;
    const int v = i % vectors;
    hn::StoreU(sums[row][v], d, tile.sums + row * tile.sums_row + v * lanes);
  }
}

template <Form Kind, int Rows>
void multiply_in_passes(const Tile& tile) {
  // Two groups' weights leave registers for half as many sums.
  constexpr int most = Kind == Form::small_quads ? tile_rows / 2 : tile_rows;
  multiply_rows<Kind, std::min(Rows, most)>(tile);
  if constexpr (Rows > most) {
    Tile rest = tile;
    rest.rows += most * tile.groups;
    rest.row_terms += most;
    rest.sums += most * tile.sums_row;
    multiply_rows<Kind, Rows - most>(rest);
  }
}

template <Form Kind>
void multiply(const Tile& tile) {
  static constexpr std::array<void (*)(const Tile&), tile_rows> by_rows{
      multiply_in_passes<Kind, 1>, multiply_in_passes<Kind, 2>, multiply_in_passes<Kind, 3>,
      multiply_in_passes<Kind, 4>, multiply_in_passes<Kind, 5>, multiply_in_passes<Kind, 6>};
  by_rows[tile.row_count - 1](tile);
}

// Cuts the panels into `Streams` runs, and leaves those that remain to fewer streams.
template <Form Kind, int Streams = memory_streams>
void multiply_row(const Tile& given, int64_t count) {
  constexpr int64_t group = group_of<Kind>;
  Tile tile = given;
  const int64_t step = panel_bytes<Kind>(tile.groups);
  const int64_t run = count / Streams;
  const int64_t run_bytes = run * step;
  for (int64_t panel = 0; panel < run; ++panel) {
    const auto* b = reinterpret_cast<const int8_t*>(tile.panel + panel * step);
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
constexpr Microkernels table{group_of<Kind>, width,           panel_bytes<Kind>,
                             mark<Kind>,     multiply<Kind>,  multiply_row<Kind>,
                             stage<Kind>,    interleave<Kind>};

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
