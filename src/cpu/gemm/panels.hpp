// The packed form of a GEMM's weights: a header, and then each matrix as panels of a few columns.
#pragma once

#include <tuple>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/gemm/microkernels.hpp"
#include "support/tensor.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet::cpu {

constexpr int64_t widest_panel = 64;

// Matrices at any alignment, seen within a tensor of weights. Steps are in elements.
struct Matrices {
  const std::byte* data = nullptr;
  DType dtype = DType::f32;
  Dims offsets{0};      // Of each matrix.
  Dims tap_offsets{0};  // A matrix has `depth` rows for each tap.
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 0;
  bool is_depthwise = false;  // Of 8-bit filters: each column multiplies a channel of its own.
  std::shared_ptr<const void> owner;  // If it is a mapped file, packing gives back its pages.

  int64_t rows() const { return std::ssize(tap_offsets) * depth; }
};

// The layout of any weight format. Sizes and steps are in elements of `storage`.
struct Panels {
  int64_t width = 1;  // The microkernel's panel width, or 1 for dot products.
  int64_t rows = 0;
  int64_t columns = 0;
  DType storage = DType::f32;
  int64_t panel_step = 0;  // A multiple of the width.
  int64_t row_step = 0;    // Within a panel, or 0 if its rows are not evenly spaced.
  int64_t header = 0;
  DType left = DType::f32;  // The type of the matrix that these weights multiply.

  // Of quantised weights.
  int64_t bits = 0;
  int64_t block = 0;              // Rows that share a scale.
  DType scale_type = DType::f32;  // Of the scales and the zero points.
  bool has_zero_points = false;
  int64_t shared_zero_point = 0;  // Of linear values, if the blocks have none of their own.
  bool is_linear = false;         // Value v stands for codebook[0] + v.
  uint32_t flips = 0;             // What each word of values has been xored with.
  bool is_small = false;          // No weight is beyond `largest_small_weight`.
  bool is_depthwise = false;

  auto fields() {
    return std::tie(width, rows, columns, storage, panel_step, row_step, header, left, bits, block,
                    scale_type, has_zero_points, shared_zero_point, is_linear, flips, is_small,
                    is_depthwise);
  }

  // For floats, a panel is [row][column within the panel].
  static Panels of(int64_t rows, int64_t columns, DType storage = DType::f32);

  int64_t count() const { return divide_up(columns, width); }
  int64_t matrix_step() const { return count() * panel_step; }
  int64_t column_start(int64_t column) const {
    return header + column / width * panel_step + column % width;
  }
  // Sums that are not f32 wait in scratch memory for their epilogue.
  bool has_separate_sums() const { return left != DType::f32; }
};

// Returns false, with `to` unfinished, if the storage type cannot hold every value exactly.
bool pack_floats(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads);

// The offset of each element of a strided shape, in row-major order.
Dims offsets_of(DimsView shape, DimsView strides);

}  // namespace ringlet::cpu
