// Memory bounds these copies, so 128-bit vectors suffice, and they need no run-time dispatch.
#include "cpu/strided.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace ringlet::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A strided walk touches a cache line for each element. This many stay in L1 until the next walk.
constexpr int64_t strip = 128;

// Strides are in bytes here.
template <int64_t Size>
struct MatrixCopy {
  const std::byte* from;
  int64_t from_row;
  int64_t from_column;
  std::byte* to;
  int64_t to_row;
  int64_t to_column;

  MatrixCopy at(int64_t row, int64_t column) const {
    return {from + row * from_row + column * from_column, from_row, from_column,
            to + row * to_row + column * to_column,       to_row,   to_column};
  }

  MatrixCopy transposed() const { return {from, from_column, from_row, to, to_column, to_row}; }
};

template <int64_t Size>
void copy_each(MatrixCopy<Size> copy, int64_t rows, int64_t columns) {
  for (int64_t first = 0; first < columns; first += strip) {
    const int64_t count = std::min(strip, columns - first);
    for (int64_t row = 0; row < rows; ++row) {
      const MatrixCopy<Size> line = copy.at(row, first);
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(line.to + i * line.to_column, line.from + i * line.from_column, Size);
      }
    }
  }
}

template <int64_t Size>
void fill_row(std::byte* to, int64_t count, const std::byte* element) {
  constexpr int64_t width = 16;
  std::array<std::byte, width> pattern;
  for (int64_t i = 0; i < width; i += Size) std::memcpy(&pattern[i], element, Size);
  int64_t done = 0;
#pragma GCC unroll 4
  for (; done + width <= count * Size; done += width) std::memcpy(to + done, &pattern, width);
  for (; done < count * Size; done += Size) std::memcpy(to + done, &pattern, Size);
}

HWY_ATTR HWY_INLINE void transpose_square(const MatrixCopy<4>& copy) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint32_t> singles;
  const hn::Full128<uint64_t> pairs;
  const auto column = [&](int64_t index) HWY_ATTR {
    const auto* from = reinterpret_cast<const uint8_t*>(copy.at(0, index).from);
    return hn::BitCast(singles, hn::LoadU(bytes, from));
  };
  const auto store_rows = [&](int64_t row, auto left, auto right) HWY_ATTR {
    const auto a = hn::BitCast(pairs, left);
    const auto b = hn::BitCast(pairs, right);
    auto* to = reinterpret_cast<uint8_t*>(copy.at(row, 0).to);
    hn::StoreU(hn::BitCast(bytes, hn::InterleaveLower(pairs, a, b)), bytes, to);
    hn::StoreU(hn::BitCast(bytes, hn::InterleaveUpper(pairs, a, b)), bytes, to + copy.to_row);
  };
  const auto c0 = column(0);
  const auto c1 = column(1);
  const auto c2 = column(2);
  const auto c3 = column(3);
  store_rows(0, hn::InterleaveLower(singles, c0, c1), hn::InterleaveLower(singles, c2, c3));
  store_rows(2, hn::InterleaveUpper(singles, c0, c1), hn::InterleaveUpper(singles, c2, c3));
}

// The source's columns and the destination's rows are contiguous, and each has at least 4 elements.
// A ragged edge is covered by squares that overlap their neighbours.
HWY_ATTR void transpose(MatrixCopy<4> copy, int64_t rows, int64_t columns) {
  constexpr int64_t side = 32;  // Two cache lines each way.
  for (int64_t top = 0; top < rows; top += side) {
    for (int64_t left = 0; left < columns; left += side) {
      for (int64_t row = top; row < std::min(top + side, rows); row += 4) {
        for (int64_t column = left; column < std::min(left + side, columns); column += 4) {
          transpose_square(copy.at(std::min(row, rows - 4), std::min(column, columns - 4)));
        }
      }
    }
  }
}

template <int64_t Size>
void copy_sized(int64_t rows, int64_t columns, const Strided& from, std::byte* to, int64_t to_row,
                int64_t to_column) {
  const MatrixCopy<Size> copy{from.data, from.row * Size, from.column * Size,
                              to,        to_row * Size,   to_column * Size};
  const bool writes_rows = to_column == 1 && columns >= 4;
  if (writes_rows && from.column == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(copy.at(row, 0).to, copy.at(row, 0).from, columns * Size);
    }
    return;
  }
  if (writes_rows && from.column == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      fill_row<Size>(copy.at(row, 0).to, columns, copy.at(row, 0).from);
    }
    return;
  }
  if constexpr (Size == 4) {
    if (writes_rows && from.row == 1 && rows >= 4) return transpose(copy, rows, columns);
  }
  if (columns < 8 && rows > columns) return copy_each(copy.transposed(), columns, rows);
  copy_each(copy, rows, columns);
}

}  // namespace

void copy_matrix(int64_t element_size, int64_t rows, int64_t columns, const Strided& from,
                 std::byte* to, int64_t to_row, int64_t to_column) {
  switch (element_size) {
    case 1: return copy_sized<1>(rows, columns, from, to, to_row, to_column);
    case 2: return copy_sized<2>(rows, columns, from, to, to_row, to_column);
    case 4: return copy_sized<4>(rows, columns, from, to, to_row, to_column);
    case 8: return copy_sized<8>(rows, columns, from, to, to_row, to_column);
    default: return copy_sized<16>(rows, columns, from, to, to_row, to_column);
  }
}

}  // namespace ringlet::cpu
