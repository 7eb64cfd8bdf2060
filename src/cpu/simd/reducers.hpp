// The inner loops of reductions, pools and running totals. Strides are in elements.
#pragma once

#include <cstdint>

#include "ir/primitives.hpp"
#include "support/tensor.hpp"

namespace ringlet::cpu {

// Where the rows that are combined lie: at starts[i] + j * stride, for each j below `count`.
struct Taps {
  DimsView starts;
  int64_t count;
  int64_t stride;
};

// Combines in any order. Over no elements, each gives the identity.
struct Reducer {
  // Combines each dense row into one element.
  void (*along_rows)(const void* x, int64_t rows, int64_t length, void* out);
  // Combines the taps into one row of `width` elements, and does so `repeats` times, moving `x` on
  // by `x_step` and `out` on by `out_step`.
  void (*across_rows)(const void* x, const Taps& taps, int64_t width, int64_t repeats,
                      int64_t x_step, void* out, int64_t out_step);
};

// Some rows of a matrix, down whose columns totals run in order.
struct ScanBlock {
  int64_t rows;
  int64_t columns;
  const void* x;
  int64_t x_row;
  void* out;        // May be `x`.
  int64_t out_row;  // 0 leaves only the last totals.
  void* totals;     // From the rows above: 8 bytes for each column, in whole and aligned lines.
  bool is_top;      // There are no rows above.
};

// Totals of f32 are kept in f64, so that long ones stay accurate.
using Scanner = void (*)(const ScanBlock& block);

// These give routines for the current instruction set, or null if there is none.
const Reducer* find_reducer(ir::Combine combine, DType dtype);
Scanner find_scanner(ir::Combine combine, DType dtype);

// The sum of some bytes, each xored with `flip` and taken for unsigned.
int64_t sum_of_bytes(const std::byte* x, int64_t length, uint8_t flip);

}  // namespace ringlet::cpu
