// Turns a function on vectors into a TileRoutine.
#if defined(RINGLET_CPU_SIMD_TILE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLET_CPU_SIMD_TILE_INL_HPP
#undef RINGLET_CPU_SIMD_TILE_INL_HPP
#else
#define RINGLET_CPU_SIMD_TILE_INL_HPP
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "cpu/simd/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Without masks for them, partial vectors of small elements take long code, which stays out of
// line.
template <class D>
constexpr bool has_masks =
    HWY_TARGET <= HWY_AVX3 || (HWY_TARGET != HWY_SSE2 && sizeof(hn::TFromD<D>) >= 4);

template <class D>
HWY_NOINLINE hn::Vec<D> load_unmasked(D d, const hn::TFromD<D>* from, int64_t count) {
  return hn::LoadN(d, from, count);
}

template <class D>
HWY_NOINLINE void store_unmasked(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  hn::StoreN(value, d, to, count);
}

// The last `count` elements of a row, which start at `column` and do not fill a vector.
template <class D>
HWY_INLINE hn::Vec<D> load_tail(D d, const Strided& x, int64_t row, int64_t column, int64_t count) {
  const auto* from = reinterpret_cast<const hn::TFromD<D>*>(x.data) + row * x.row;
  if (x.column == 0) return hn::Set(d, *from);
  if constexpr (has_masks<D>) return hn::LoadN(d, from + column, count);
  return load_unmasked(d, from + column, count);
}

template <class D>
HWY_INLINE void store_tail(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if (count == 1) {
    *to = hn::GetLane(value);
  } else if constexpr (has_masks<D>) {
    hn::StoreN(value, d, to, count);
  } else {
    store_unmasked(value, d, to, count);
  }
}

// Walks along one row of an argument. A row that repeats one element is read from a vector of its
// copies with a step of zero, so that one loop serves every mixture of arrays and scalars.
template <class D>
class RowReader {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE RowReader(const Strided& x, int64_t row, void* spare_vector)
      : next_(reinterpret_cast<const T*>(x.data) + row * x.row), step_(x.column) {
    if (step_ != 0) return;
    hn::Store(hn::Set(D(), *next_), D(), static_cast<T*>(spare_vector));
    next_ = static_cast<T*>(spare_vector);
  }

  HWY_INLINE hn::Vec<D> read() {
    return hn::LoadU(D(), std::exchange(next_, next_ + step_ * hn::Lanes(D())));
  }

 private:
  const T* next_;
  int64_t step_;
};

// Readers for when it is known which of the two a row is, which saves most of the cost of a short
// one.
template <class D, bool IsRepeated>
class KnownReader {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE KnownReader(const Strided& x, int64_t row)
      : next_(reinterpret_cast<const T*>(x.data) + row * x.row), first_(hn::Set(D(), *next_)) {}

  HWY_INLINE hn::Vec<D> read() {
    return IsRepeated ? first_ : hn::LoadU(D(), std::exchange(next_, next_ + hn::Lanes(D())));
  }

 private:
  const T* next_;
  hn::Vec<D> first_;
};

// Function::apply takes the result's tag, and then a vector of each argument. Whole vectors and
// tails have a function each, so that a tiny call pays for no loop that it does not need.
template <class Function, class Out, class... In>
class Elementwise {
 public:
  static void routine(const OutputTile& tile, const Strided& a, const Strided& b,
                      const Strided& c) {
    if (tile.columns < lanes) return tails(tile, a, b, c, Indices());
    if (tile.columns % lanes == 0) return choose_loop(tile, a, b, c);
    choose_loop(tile, a, b, c);
    tails(tile, a, b, c, Indices());
  }

 private:
  using Indices = std::index_sequence_for<In...>;
  using Widest = hwy::UnsignedFromSize<std::max({sizeof(Out), sizeof(In)...})>;
  template <class T>
  using Tag = hn::Rebind<T, hn::ScalableTag<Widest>>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag<Out>());

  // Only f32 arithmetic on two arguments is common enough to repay more loops.
  static HWY_INLINE void choose_loop(const OutputTile& tile, const Strided& a, const Strided& b,
                                     const Strided& c) {
    if constexpr (std::is_same_v<void(Out, In...), void(float, float, float)>) {
      if (a.column != 0 && b.column != 0) return known_pair<false, false>(tile, a, b);
      if (a.column != 0) return known_pair<false, true>(tile, a, b);
      if (b.column != 0) return known_pair<true, false>(tile, a, b);
      known_pair<true, true>(tile, a, b);
    } else {
      whole_vectors(tile, a, b, c, Indices());
    }
  }

  template <bool IsFirstRepeated, bool IsSecondRepeated>
  static HWY_NOINLINE void known_pair(const OutputTile& given, const Strided& a, const Strided& b) {
    const OutputTile tile = given;
    const Strided first = a;
    const Strided second = b;
    for (int64_t row = 0; row < tile.rows; ++row) {
      Out* out = reinterpret_cast<Out*>(tile.out) + row * tile.out_row;
      whole_row(out, out + (tile.columns & -lanes),
                KnownReader<Tag<Out>, IsFirstRepeated>(first, row),
                KnownReader<Tag<Out>, IsSecondRepeated>(second, row));
    }
  }

  template <class... Readers>
  static HWY_INLINE void whole_row(Out* out, const Out* end, Readers... readers) {
    do {
      hn::StoreU(Function::apply(Tag<Out>(), readers.read()...), Tag<Out>(), out);
      out += lanes;
    } while (out != end);
  }

  template <size_t... Index>
  static HWY_NOINLINE void whole_vectors(const OutputTile& given, const Strided& a,
                                         const Strided& b, const Strided& c,
                                         std::index_sequence<Index...> /*all*/) {
    const OutputTile tile = given;  // Copies, which the stores cannot alias.
    const std::array arguments{a, b, c};
    HWY_ALIGN std::array<std::array<std::byte, HWY_MAX_BYTES>, sizeof...(In)> spare;
    for (int64_t row = 0; row < tile.rows; ++row) {
      Out* out = reinterpret_cast<Out*>(tile.out) + row * tile.out_row;
      whole_row(out, out + (tile.columns & -lanes),
                RowReader<Tag<In>>(arguments[Index], row, spare[Index].data())...);
    }
  }

  template <size_t... Index>
  static HWY_NOINLINE void tails(const OutputTile& tile, const Strided& a, const Strided& b,
                                 const Strided& c, std::index_sequence<Index...> /*all*/) {
    const std::array arguments{&a, &b, &c};
    const int64_t column = tile.columns & -lanes;
    const int64_t count = tile.columns - column;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto value = Function::apply(
          Tag<Out>(), load_tail(Tag<In>(), *arguments[Index], row, column, count)...);
      Out* out = reinterpret_cast<Out*>(tile.out) + row * tile.out_row;
      store_tail(value, Tag<Out>(), out + column, count);
    }
  }
};

// The routine for `op` on T, if `op` is among those listed.
template <class T, template <ir::ScalarOp> class Family, ir::ScalarOp... Listed>
TileRoutine among(ir::ScalarOp op) {
  TileRoutine found = nullptr;
  ((found = op == Listed ? Family<Listed>::template routine<T> : found), ...);
  return found;
}

// 1 where the mask is set and otherwise 0, in bytes.
template <class Bytes, class D>
HWY_INLINE hn::Vec<Bytes> bools_of([[maybe_unused]] Bytes bytes, D /*d*/, hn::Mask<D> mask) {
  const hn::RebindToUnsigned<D> du;
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return hn::IfThenElseZero(hn::RebindMask(du, mask), hn::Set(du, 1));
  } else if constexpr (HWY_TARGET <= HWY_AVX3) {  // A mask there suits lanes of any size.
    return hn::IfThenElseZero(hn::DemoteMaskTo(bytes, du, hn::RebindMask(du, mask)),
                              hn::Set(bytes, 1));
  } else {
    return hn::TruncateTo(bytes, hn::IfThenElseZero(hn::RebindMask(du, mask), hn::Set(du, 1)));
  }
}

}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
