#include "cpu/gemm/formats/int8_kernels.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/formats/int8_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.

#include "cpu/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE::dots {
namespace {

enum class Form : uint8_t {
  pairs,        // Widened to 16 bits.
  quads,        // Fused dots.
  small_quads,  // Paired dots, which only small weights keep from saturating.
};

constexpr Form best_form = can_fuse ? Form::quads : Form::pairs;
constexpr Form usual_form = assumes_fused_dots ? best_form : Form::pairs;
constexpr Form small_form = can_fuse && !assumes_fused_dots ? Form::small_quads : usual_form;

template <Form Kind>
using Prepared = std::conditional_t<Kind == Form::pairs, int16_t, LeftByte>;
template <Form Kind>
constexpr int64_t group_of = word_bytes / sizeof(Prepared<Kind>);

// The sums take 12 of 16 registers, or 24 of 32.
constexpr int vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t width = vectors * lanes;
constexpr int64_t vector_bytes = lanes * word_bytes;

template <Form Kind>
HWY_INLINE Vector load_weights(const std::byte* from) {
  if constexpr (Kind == Form::pairs) {
    const auto bytes =
        hn::LoadU(hn::Rebind<int8_t, Halves>(), reinterpret_cast<const int8_t*>(from));
    return hn::BitCast(words, hn::PromoteTo(halves, bytes));
  } else {
    return load_bytes(from);
  }
}

template <Form Kind>
HWY_INLINE Vector accumulate(Vector a, Vector b, Vector sum) {
  if constexpr (Kind == Form::pairs) {
    return add_half_dots(a, b, sum);
  } else {
    return add_dots<(Kind == Form::quads ? Dot::fused : Dot::paired)>(a, b, sum);
  }
}

template <Form Kind>
HWY_INLINE Vector ones() {
  return hn::BitCast(words, hn::Set(hn::Repartition<Prepared<Kind>, Words>(), 1));
}

template <Form Kind>
int64_t marks_offset(int64_t groups) {
  return width * (word_bytes + groups * group_of<Kind>);
}

template <Form Kind>
int64_t panel_bytes(int64_t groups) {
  return marks_offset<Kind>(groups) + (Kind == Form::small_quads ? whole_lines(groups) : 0);
}

// A sum is at its extremes when the rows are 255 at all its weights of one sign, and 0 at the rest.
template <Form Kind>
void mark([[maybe_unused]] std::byte* panel, [[maybe_unused]] int64_t groups) {
  if constexpr (Kind == Form::small_quads) {
    const hn::Repartition<int8_t, Words> bytes;
    const auto positive_sums = [](auto x) HWY_ATTR {
      return pair_sums(ones<Kind>(), hn::BitCast(words, hn::ZeroIfNegative(x)));
    };
    const std::byte* b = panel + width * word_bytes;
    for (int64_t group = 0; group + 1 < groups; ++group, b += width * word_bytes) {
      auto most = hn::Zero(halves);
      for (int v = 0; v < vectors; ++v) {
        const auto x = hn::BitCast(bytes, load_bytes(b + v * vector_bytes));
        const auto y = hn::BitCast(bytes, load_bytes(b + (vectors + v) * vector_bytes));
        most = hn::Max(most, hn::Add(positive_sums(x), positive_sums(y)));
        most = hn::Max(most, hn::Add(positive_sums(hn::Neg(x)), positive_sums(hn::Neg(y))));
      }
      const bool fits = hn::AllFalse(halves, hn::Gt(most, hn::Set(halves, INT16_MAX / 255)));
      panel[marks_offset<Kind>(groups) + group] = std::byte{!fits};
    }
  }
}

template <Form Kind>
void sum_columns(std::byte* panel, int64_t groups) {
  for (int64_t column = 0; column < width; column += lanes) {
    const std::byte* b = panel + width * word_bytes + column * group_of<Kind>;
    Vector sum = hn::Zero(words);
    for (int64_t group = 0; group < groups; ++group, b += width * group_of<Kind>) {
      sum = accumulate<Kind>(ones<Kind>(), load_weights<Kind>(b), sum);
    }
    hn::StoreU(sum, words, reinterpret_cast<int32_t*>(panel) + column);
  }
}

// What a tile's passes share.
struct Sweep {
  const Tile& tile;
  int64_t taps;
  int64_t groups;  // Of each tap.
  bool has_row_terms;

  template <Form Kind>
  static Sweep of(const Tile& tile) {
    return {tile, tile.taps, divide_up(tile.depth, group_of<Kind>),
            tile.b_layout->storage == DType::u8};
  }

  const std::byte* row(int64_t tap, int index) const {
    const int64_t offset = tile.a_offsets[tap * tile_rows + index];
    return reinterpret_cast<const std::byte*>(displaced(tile.a, offset));
  }
  HWY_INLINE Vector row_term(int index) const {
    return has_row_terms ? broadcast_word(row(0, index) + groups * word_bytes) : hn::Zero(words);
  }
};

template <Form Kind, int Rows, int Vectors>
struct Sums {
  std::array<const std::byte*, Rows> a;
  Vector at[Rows][Vectors];  // NOLINT(*-avoid-c-arrays): registers.

  HWY_INLINE void add_group(int64_t group, const std::byte* b) {
    Vector weights[Vectors];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      weights[v] = load_weights<Kind>(b + v * lanes * group_of<Kind>);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector word = broadcast_word(a[row] + group * word_bytes);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) at[row][v] = accumulate<Kind>(word, weights[v], at[row][v]);
    }
  }

  // Takes three multiplies where two add_group() take four.
  HWY_INLINE void add_two_groups(int64_t group, const std::byte* b) {
    Vector weights[2][Vectors];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      weights[0][v] = load_bytes(b + v * vector_bytes);
      weights[1][v] = load_bytes(b + (vectors + v) * vector_bytes);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector word = broadcast_word(a[row] + group * word_bytes);
      const Vector next = broadcast_word(a[row] + (group + 1) * word_bytes);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const PairSums both =
            hn::Add(pair_sums(word, weights[0][v]), pair_sums(next, weights[1][v]));
        at[row][v] = add_pair_sums(both, at[row][v]);
      }
    }
  }
};

template <Form Kind, int Rows, int Vectors>
HWY_NOINLINE void multiply_rows(const Sweep& sweep, int64_t panel, int top) {
  constexpr int64_t group_bytes = width * group_of<Kind>;
  const Tile& tile = sweep.tile;
  const int64_t groups = sweep.groups;
  const std::byte* b = tile.b + panel * tile.b_panel_step;
  [[maybe_unused]] const std::byte* is_large = b + marks_offset<Kind>(sweep.taps * groups);
  const std::byte* upcoming = tile.upcoming + panel * tile.upcoming_panel_step;
  const int64_t upcoming_step = tile.upcoming_step * group_of<Kind>;
  // A narrow panel's kernel always takes `tile_rows`, and repeats the last that there is.
  const auto index_of = [&](int row) {
    return Vectors == vectors ? top + row : std::min(row, tile.rows - 1);
  };
  Sums<Kind, Rows, Vectors> sums;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const Vector term = sweep.row_term(index_of(row));
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      sums.at[row][v] = hn::Add(term, load_bytes(b + v * vector_bytes));
  }
  b += width * word_bytes;
  for (int64_t tap = 0; tap < sweep.taps; ++tap, is_large += groups) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) sums.a[row] = sweep.row(tap, index_of(row));
    int64_t group = 0;
    if constexpr (Kind == Form::small_quads) {
      for (; group + 1 < groups; group += 2, b += 2 * group_bytes, upcoming += 2 * upcoming_step) {
        __builtin_prefetch(upcoming, 0, 2);
        if (is_large[group] == std::byte{0}) [[likely]] {
          sums.add_two_groups(group, b);
        } else {
#pragma GCC unroll 1
          for (int i = 0; i < 2; ++i) sums.add_group(group + i, b + i * group_bytes);
        }
      }
    }
    for (; group < groups; ++group, b += group_bytes, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      sums.add_group(group, b);
    }
  }
  const int64_t step = tile.c_row_step;
  const int count = tile.rows - top;
  int32_t* c = reinterpret_cast<int32_t*>(tile.c) + top * step + panel * width;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    if (Vectors < vectors && row >= count) break;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      hn::StoreU(sums.at[row][v], words, c + row * step + v * lanes);
  }
}

using Pass = void (*)(const Sweep& sweep, int64_t panel, int top);

template <Form Kind, int... Less>
constexpr std::array<Pass, sizeof...(Less)> by_rows(std::integer_sequence<int, Less...> /*all*/) {
  return {multiply_rows<Kind, Less + 1, vectors>...};
}

template <Form Kind, int... Less>
constexpr std::array<Pass, sizeof...(Less)> by_vectors(
    std::integer_sequence<int, Less...> /*all*/) {
  return {multiply_rows<Kind, tile_rows, Less + 1>...};
}

template <Form Kind>
void multiply(const Tile& tile) {
  // Two groups' weights leave registers for half as many sums.
  constexpr int most = Kind == Form::small_quads ? tile_rows / 2 : tile_rows;
  static constexpr auto whole = by_rows<Kind>(std::make_integer_sequence<int, most>());
  static constexpr auto narrow = by_vectors<Kind>(std::make_integer_sequence<int, vectors - 1>());
  const Sweep sweep = Sweep::of<Kind>(tile);
  int64_t panel = 0;
  int64_t left = divide_up(tile.columns, lanes);
  for (; left >= vectors; left -= vectors, ++panel) {
    for (int top = 0; top < tile.rows; top += most) {
      whole[std::min(most, tile.rows - top) - 1](sweep, panel, top);
    }
  }
  if (left > 0) narrow[left - 1](sweep, panel, 0);
}

// Cuts the panels into `Streams` runs, and leaves those that remain to fewer streams.
template <Form Kind, int Streams>
void multiply_streams(const Sweep& sweep, int64_t first, int64_t count) {
  constexpr int64_t group = group_of<Kind>;
  const int64_t run = count / Streams;
  const int64_t run_bytes = run * sweep.tile.b_panel_step;
  const std::byte* row = sweep.row(0, 0);
  for (int64_t panel = first; panel < first + run; ++panel) {
    const std::byte* b = sweep.tile.b + panel * sweep.tile.b_panel_step;
    std::array<Vector, Streams * vectors> sums;
#pragma GCC unroll 16
    for (int i = 0; i < Streams * vectors; ++i) {
      const std::byte* terms = b + i / vectors * run_bytes + i % vectors * vector_bytes;
      sums[i] = hn::Add(sweep.row_term(0), load_bytes(terms));
    }
    b += width * word_bytes;
    const std::byte* end = row + sweep.groups * word_bytes;
    for (const std::byte* a = row; a != end; a += word_bytes, b += width * group) {
      const Vector word = broadcast_word(a);
#pragma GCC unroll 16
      for (int i = 0; i < Streams * vectors; ++i) {
        const std::byte* from = b + i / vectors * run_bytes + i % vectors * lanes * group;
        sums[i] = accumulate<Kind>(word, load_weights<Kind>(from), sums[i]);
      }
    }
    int32_t* c = reinterpret_cast<int32_t*>(sweep.tile.c) + panel * width;
#pragma GCC unroll 16
    for (int i = 0; i < Streams * vectors; ++i) {
      hn::StoreU(sums[i], words, c + i / vectors * run * width + i % vectors * lanes);
    }
  }
  if constexpr (Streams > 1) {
    multiply_streams<Kind, Streams - 1>(sweep, first + Streams * run, count % Streams);
  }
}

template <Form Kind>
void multiply_row(const Tile& tile) {
  multiply_streams<Kind, memory_streams>(Sweep::of<Kind>(tile), 0, divide_up(tile.columns, width));
}

template <Form Kind>
int32_t prepare_row(const uint8_t* from, int64_t depth, uint8_t flip, std::byte* to) {
  using T = Prepared<Kind>;
  constexpr int64_t group = group_of<Kind>;
  const hn::Repartition<T, Words> prepared;
  const hn::Rebind<uint8_t, decltype(prepared)> bytes;
  Vector totals = hn::Zero(words);
  int64_t at = 0;
  for (; at + lanes * group <= depth; at += lanes * group) {
    const auto x = hn::BitCast(hn::Rebind<LeftByte, decltype(bytes)>(),
                               hn::Xor(hn::LoadU(bytes, from + at), hn::Set(bytes, flip)));
    if constexpr (Kind == Form::pairs) {
      hn::StoreU(hn::PromoteTo(prepared, x), prepared, reinterpret_cast<T*>(to) + at);
      totals = add_pair_sums(hn::PromoteTo(prepared, x), totals);
    } else {
      hn::StoreU(x, prepared, reinterpret_cast<T*>(to) + at);
      totals = accumulate<Kind>(hn::BitCast(words, x), ones<Kind>(), totals);
    }
  }
  auto total = static_cast<uint32_t>(hn::ReduceSum(words, totals));
  for (; at < depth || at % group != 0; ++at) {
    const T x = static_cast<LeftByte>(at < depth ? from[at] ^ flip : 0);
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
constexpr Int8Kernels table{group_of<Kind>,
                            lanes,
                            width,
                            panel_bytes<Kind>,
                            mark<Kind>,
                            sum_columns<Kind>,
                            multiply<Kind>,
                            multiply_row<Kind>,
                            prepare_row<Kind>,
                            interleave<Kind>};

const Int8Kernels* find_int8_kernels(bool has_small_weights) {
  if (has_fused_dots()) return &table<best_form>;
  return has_small_weights ? &table<small_form> : &table<usual_form>;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

const Int8Kernels& int8_kernels(bool has_small_weights) {
  return *RINGLET_DISPATCH(dots::find_int8_kernels)(has_small_weights);
}

}  // namespace ringlet::cpu
#endif
