// The innermost loops of a float GEMM, which are compiled once for each instruction set.
//
// The right-hand matrix is read in panels: strips of a few vectors' width. Packed, a panel is
// contiguous, row after row, and the last one is padded with zeros.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "support/dtype.hpp"

namespace ringlet::cpu {

struct Panels;

// With 16 registers, 6 rows of 2 vectors leave room for the operands; with 32, 6 rows of 4 do.
constexpr int tile_rows = 6;

// A matrix with contiguous rows that is added to a result. A bias has a step of 0.
struct Addend {
  const float* data = nullptr;  // Null if there is none.
  int64_t row_step = 0;
};

// What happens to sums before they leave their registers:
// activation(sum * scale + addends[0] + addends[1]) + addends[2].
struct TileEpilogue {
  enum class Activation : uint8_t { none, clamp, leaky, hard_swish };
  static constexpr int addends_before = 2;
  static constexpr int addend_count = 3;

  float scale = 1;
  Activation activation = Activation::none;
  float low = 0;  // Of a clamp, which keeps NaN.
  float high = 0;
  float slope = 0;  // Of a leaky rectifier, below zero.
  std::array<Addend, addend_count> addends;
};

// The zeros that stand for padding are no part of the image, so only integers can span the two.
inline const float* displaced(const float* origin, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const float*>(reinterpret_cast<uintptr_t>(origin) + bytes);
}

// Up to `tile_rows` rows of c = a * b, across any number of columns. Steps are in elements.
//
// A row of `a` comes in `taps` pieces of `depth` contiguous elements. So a convolution's window
// needs no copy: each tap points into the image, or at zeros.
//
// To a quantised format's microkernel, `a` is what the format prepared, and `c` may be int32.
struct Tile {
  int rows = 0;
  int64_t columns = 0;
  int64_t taps = 1;
  int64_t depth = 0;
  const float* a = nullptr;
  const int64_t* a_offsets = nullptr;  // [taps][tile_rows], in bytes.
  uint64_t padding_taps = 0;           // A bit for some of the taps that are zeros in every row.

  const std::byte* b = nullptr;
  int64_t b_row_step = 0;
  int64_t b_panel_step = 0;
  int64_t b_matrix_step = 0;  // Where each row of `a` has a matrix of its own.
  DType b_dtype = DType::f32;
  const Panels* b_layout = nullptr;
  const std::byte* b_header = nullptr;  // The start of the packed weights.

  float* c = nullptr;
  int64_t c_row_step = 0;
  bool accumulate = false;                 // Adds to what `c` holds.
  const TileEpilogue* epilogue = nullptr;  // Null to store plain sums.

  // Memory that a later tile will want. While `multiply` works on panel p, it fetches from
  // p * upcoming_panel_step bytes on, moving by `upcoming_step` bytes for each row of `b`.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_step = 0;
  int64_t upcoming_panel_step = 0;
};

// A matrix at any alignment. Steps are in elements.
struct StridedMatrix {
  const std::byte* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;
};

struct Microkernels {
  int64_t lanes;
  int64_t panel_width;

  // Reads whole vectors of `b`, even at a ragged edge.
  void (*multiply)(const Tile& tile);
  // GEMV: the same for one row and one tap. Only this one reads a `b` of f16 or bf16.
  void (*multiply_row)(const Tile& tile);
  // For a `b` whose columns are contiguous, each `b_panel_step` after the last.
  void (*dot)(const Tile& tile);
  // As `multiply` and `dot`, for any number of evenly spaced rows that each have their own `b`.
  // The first takes contiguous rows of it, and reads nothing beyond them.
  void (*multiply_each)(const Tile& tile);
  void (*dot_each)(const Tile& tile);

  // Copies at most a panel's width of f32 columns to rows that are `row_step` apart, and pads them.
  void (*pack_panel)(const StridedMatrix& from, float* to, int64_t row_step);
  // Between f32 and f16 or bf16, for whole vectors. `narrow` says whether every value survived.
  bool (*narrow)(const float* from, int64_t count, DType storage, std::byte* to);
  void (*widen)(const std::byte* from, int64_t count, DType storage, float* to);
};

// Those of the current instruction set.
const Microkernels& microkernels();
// Just a `multiply` and a `multiply_row`, which take each float of `a` and of packed `b` for a pair
// of bf16, and sum both products. Only where has_bfloat16_dots().
const Microkernels& paired_microkernels();

}  // namespace ringlet::cpu
