// Strided matrices, and copying between them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ringlet::cpu {

// A matrix of elements. Strides are in elements, and fastest when `column` is 0 or 1.
struct Strided {
  const std::byte* data;
  int64_t row;
  int64_t column;
};

// Copies elements of 1, 2, 4, 8 or 16 bytes, at any alignment. The two sides share no element.
void copy_matrix(int64_t element_size, int64_t rows, int64_t columns, const Strided& from,
                 std::byte* to, int64_t to_row, int64_t to_column = 1);

}  // namespace ringlet::cpu
