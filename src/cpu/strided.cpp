// Chooses a loop for each pattern of strides. Only the size of an element matters.
#include "cpu/strided.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/strided.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Strides are in bytes here.
struct MatrixCopy {
  int64_t rows;
  int64_t columns;
  const std::byte* from;
  int64_t from_row;
  int64_t from_column;
  std::byte* to;
  int64_t to_row;
  int64_t to_column;

  template <class T = std::byte>
  const T* source(int64_t row, int64_t column) const {
    return reinterpret_cast<const T*>(from + row * from_row + column * from_column);
  }
  template <class T = std::byte>
  T* target(int64_t row, int64_t column) const {
    return reinterpret_cast<T*>(to + row * to_row + column * to_column);
  }
  MatrixCopy transposed() const {
    return {columns, rows, from, from_column, from_row, to, to_column, to_row};
  }
};

// Each loop takes its MatrixCopy by value, since the stores could alias any other.

template <int64_t Size>
HWY_NOINLINE void copy_each(MatrixCopy copy) {
  // A strided walk touches a cache line for each element. This many stay in L1 until the next walk.
  constexpr int64_t strip = 128;
  if (copy.columns < 8 && copy.rows > copy.columns) copy = copy.transposed();
  for (int64_t first = 0; first < copy.columns; first += strip) {
    const int64_t count = std::min(strip, copy.columns - first);
    for (int64_t row = 0; row < copy.rows; ++row) {
      const std::byte* from = copy.source(row, first);
      std::byte* to = copy.target(row, first);
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(to + i * copy.to_column, from + i * copy.from_column, Size);
      }
    }
  }
}

// A row of up to twice `Piece` bytes is two pieces that overlap.
template <int64_t Piece = 64>
HWY_INLINE void copy_short_rows(MatrixCopy copy, int64_t bytes) {
  if constexpr (Piece > 1) {
    if (bytes < Piece) return copy_short_rows<Piece / 2>(copy, bytes);
  }
  for (int64_t row = 0; row < copy.rows;
       ++row, copy.from += copy.from_row, copy.to += copy.to_row) {
    std::memcpy(copy.to, copy.from, Piece);
    std::memcpy(copy.to + bytes - Piece, copy.from + bytes - Piece, Piece);
  }
}

// Both sides' rows are contiguous.
HWY_NOINLINE void copy_rows(MatrixCopy copy) {
  const hn::ScalableTag<uint8_t> d;
  constexpr int64_t lanes = hn::MaxLanes(d);
  const int64_t bytes = copy.columns * copy.to_column;
  if (bytes < 128) return copy_short_rows(copy, bytes);
  for (int64_t row = 0; row < copy.rows; ++row) {
    const auto* from = copy.source<uint8_t>(row, 0);
    auto* to = copy.target<uint8_t>(row, 0);
    if (bytes > 16384) {  // The library knows what suits each processor, but takes long to start.
      std::memcpy(to, from, bytes);
      continue;
    }
    hn::StoreU(hn::LoadU(d, from), d, to);
    int64_t at = lanes - static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) % lanes);
#pragma GCC unroll 2
    for (; at < bytes - lanes; at += lanes) hn::Store(hn::LoadU(d, from + at), d, to + at);
    hn::StoreU(hn::LoadU(d, from + bytes - lanes), d, to + bytes - lanes);
  }
}

// Calls `visit(at)` for each step of `Lanes` along `count` elements, which are at least that many.
// The last step overlaps the one before.
template <int64_t Lanes, class Visit>
HWY_INLINE void for_steps(int64_t count, const Visit& visit) {
  for (int64_t at = 0; at < count; at += Lanes) visit(std::min(at, count - Lanes));
}

template <class D>
HWY_INLINE hn::Vec<D> repeated(D d, const std::byte* element) {
  hn::TFromD<D> value;
  std::memcpy(&value, element, sizeof(value));
  return hn::Set(d, value);
}

template <class D, class T = hn::TFromD<D>>
HWY_NOINLINE void fill_rows(D d, MatrixCopy copy) {
  for (int64_t row = 0; row < copy.rows; ++row) {
    const auto value = repeated(d, copy.source(row, 0));
    T* to = copy.target<T>(row, 0);
    for_steps<hn::MaxLanes(D())>(copy.columns,
                                 [=](int64_t at) HWY_ATTR { hn::StoreU(value, d, to + at); });
  }
}

// Writes rows of `Count` elements, with no gaps, from columns that are contiguous or constant.
template <int Count, class D, class T = hn::TFromD<D>>
HWY_NOINLINE void interleave(D d, MatrixCopy copy) {
  for_steps<hn::MaxLanes(D())>(copy.rows, [=](int64_t row) HWY_ATTR {
    const auto column = [=](int64_t index) HWY_ATTR {
      return copy.from_row == 0 ? repeated(d, copy.source(0, index))
                                : hn::LoadU(d, copy.source<T>(row, index));
    };
    T* to = copy.target<T>(row, 0);
    if constexpr (Count == 2) hn::StoreInterleaved2(column(0), column(1), d, to);
    if constexpr (Count == 3) hn::StoreInterleaved3(column(0), column(1), column(2), d, to);
    if constexpr (Count == 4) {
      hn::StoreInterleaved4(column(0), column(1), column(2), column(3), d, to);
    }
  });
}

// Reads rows whose elements are `Count` apart. Rows that lie between one another are read together.
template <int Count, class D, class T = hn::TFromD<D>>
HWY_NOINLINE void deinterleave(D d, MatrixCopy copy) {
  const bool is_woven = copy.rows == Count && copy.from_row == sizeof(T);
  // Otherwise the loads for the last column would reach beyond it.
  const int64_t columns = is_woven ? copy.columns : copy.columns - 1;
  for (int64_t row = 0; row < copy.rows; row += is_woven ? Count : 1) {
    for_steps<hn::MaxLanes(D())>(columns, [=](int64_t column) HWY_ATTR {
      const T* from = copy.source<T>(row, column);
      std::array<hn::Vec<D>, Count> v;
      if constexpr (Count == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
      if constexpr (Count == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
      if constexpr (Count == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
      hn::StoreU(v[0], d, copy.target<T>(row, column));
#pragma GCC unroll 3
      for (int i = 1; i < Count; ++i) {
        if (is_woven) hn::StoreU(v[i], d, copy.target<T>(i, column));
      }
    });
    if (!is_woven) std::memcpy(copy.target(row, columns), copy.source(row, columns), sizeof(T));
  }
}

template <class D, class T = hn::TFromD<D>>
HWY_NOINLINE void reverse_rows(D d, MatrixCopy copy) {
  constexpr int64_t lanes = hn::MaxLanes(D());
  for (int64_t row = 0; row < copy.rows; ++row) {
    for_steps<lanes>(copy.columns, [=](int64_t column) HWY_ATTR {
      const auto backwards = hn::LoadU(d, copy.source<T>(row, column + lanes - 1));
      hn::StoreU(hn::Reverse(d, backwards), d, copy.target<T>(row, column));
    });
  }
}

// A perfect shuffle of n vectors of n lanes, done log2(n) times, transposes them.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE void transpose_square(D d, const MatrixCopy& copy, int64_t row, int64_t column) {
  constexpr int side = hn::MaxLanes(D());
  std::array<std::array<hn::Vec<D>, side>, 2> turns;
  constexpr int rounds = std::countr_zero(unsigned{side});
  const std::byte* from = copy.source(row, column);
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i, from += copy.from_column) {
    turns[0][i] = hn::LoadU(d, reinterpret_cast<const T*>(from));
  }
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    const auto& in = turns[round % 2];
    auto& out = turns[1 - round % 2];
#pragma GCC unroll 8
    for (int i = 0; i < side / 2; ++i) {
      out[2 * i] = hn::InterleaveWholeLower(d, in[i], in[i + side / 2]);
      out[2 * i + 1] = hn::InterleaveWholeUpper(d, in[i], in[i + side / 2]);
    }
  }
  std::byte* to = copy.target(row, column);
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i, to += copy.to_row) {
    hn::StoreU(turns[rounds % 2][i], d, reinterpret_cast<T*>(to));
  }
}

// The source's columns are contiguous. A ragged edge is covered by squares that overlap.
template <class D>
HWY_NOINLINE void transpose(D d, MatrixCopy copy) {
  constexpr int64_t side = hn::MaxLanes(D());
  constexpr int64_t block = 128 / sizeof(hn::TFromD<D>);  // Two cache lines each way.
  for (int64_t top = 0; top < copy.rows; top += block) {
    for (int64_t left = 0; left < copy.columns; left += block) {
      for (int64_t row = top; row < std::min(top + block, copy.rows); row += side) {
        for (int64_t column = left; column < std::min(left + block, copy.columns); column += side) {
          transpose_square(d, copy, std::min(row, copy.rows - side),
                           std::min(column, copy.columns - side));
        }
      }
    }
  }
}

// The target's rows are contiguous.
template <class T>
void copy_into_rows(const MatrixCopy& copy) {
  constexpr int64_t size = sizeof(T);
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 16> square;
  const hn::Full128<T> small;
  constexpr int64_t lanes = hn::MaxLanes(d);
  const bool has_columns = copy.from_row == size;
  if (copy.rows >= lanes && copy.to_row == copy.columns * size &&
      (has_columns || copy.from_row == 0)) {
    if (copy.columns == 2) return interleave<2>(d, copy);
    if (copy.columns == 3) return interleave<3>(d, copy);
    if (copy.columns == 4) return interleave<4>(d, copy);
  }
  if (copy.from_column == size) return copy_rows(copy);
  if (copy.columns > lanes) {
    if (copy.from_column == 0) return fill_rows(d, copy);
    if (copy.from_column == -size) return reverse_rows(d, copy);
    if (copy.from_column == 2 * size) return deinterleave<2>(d, copy);
    if (copy.from_column == 3 * size) return deinterleave<3>(d, copy);
    if (copy.from_column == 4 * size) return deinterleave<4>(d, copy);
  }
  if (copy.from_column == 0 && copy.columns * size >= 16) return fill_rows(small, copy);
  const auto side = static_cast<size_t>(has_columns ? std::min(copy.rows, copy.columns) : 0);
  if (side >= hn::MaxLanes(square)) return transpose(square, copy);
  if (side >= hn::MaxLanes(small)) return transpose(small, copy);
  copy_each<size>(copy);
}

template <class T>
void copy_sized(const MatrixCopy& copy) {
  copy.to_column == sizeof(T) ? copy_into_rows<T>(copy) : copy_each<sizeof(T)>(copy);
}

void copy_any(int64_t size, int64_t rows, int64_t columns, const Strided& from, std::byte* to,
              int64_t to_row, int64_t to_column) {
  MatrixCopy copy{rows, columns,       from.data,       from.row * size, from.column * size,
                  to,   to_row * size, to_column * size};
  if (columns == 1 || (to_column != 1 && to_row == 1)) copy = copy.transposed();
  switch (size) {
    case 1: return copy_sized<uint8_t>(copy);
    case 2: return copy_sized<uint16_t>(copy);
    case 4: return copy_sized<uint32_t>(copy);
    case 8: return copy_sized<uint64_t>(copy);
    default:
      return copy.from_column == 16 && copy.to_column == 16 ? copy_rows(copy) : copy_each<16>(copy);
  }
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {

void copy_matrix(int64_t element_size, int64_t rows, int64_t columns, const Strided& from,
                 std::byte* to, int64_t to_row, int64_t to_column) {
  if (rows == 0 || columns == 0) return;
  RINGLET_DISPATCH(copy_any)(element_size, rows, columns, from, to, to_row, to_column);
}

}  // namespace ringlet::cpu
#endif
