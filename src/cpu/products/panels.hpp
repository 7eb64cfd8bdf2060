// The packed form of a right-hand matrix: [matrix][panel][row][column within the panel].
#pragma once

#include "cpu/products/arithmetic.hpp"
#include "cpu/products/microkernels.hpp"
#include "support/tensor.hpp"
#include "support/thread_pool.hpp"

namespace ringlet::cpu {

// Matrices of f32, f16 or bf16 at any alignment, seen within a tensor of weights. Steps are in
// elements.
struct Matrices {
  const std::byte* data = nullptr;
  DType dtype = DType::f32;
  Dims offsets{0};      // Of each matrix.
  Dims tap_offsets{0};  // A matrix has `depth` rows for each tap.
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 0;
  std::shared_ptr<const void> owner;  // If it is a mapped file, packing gives back its pages.

  int64_t rows() const { return std::ssize(tap_offsets) * depth; }
};

struct Panels {
  int64_t width = 0;  // The microkernels' panel width, or 1 for their dot products.
  int64_t rows = 0;
  int64_t columns = 0;
  DType storage = DType::f32;

  // The layout that suits matrices of this size.
  static Panels of(int64_t rows, int64_t columns, DType storage = DType::f32);

  int64_t count() const { return divide_up(columns, width); }
  int64_t panel_step() const { return rows * width; }
  int64_t matrix_step() const { return count() * panel_step(); }
};

// Returns false, with `to` unfinished, if the storage type cannot hold every value exactly.
bool pack(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads);

// The offset of each element of a strided shape, in row-major order.
Dims offsets_of(DimsView shape, DimsView strides);

}  // namespace ringlet::cpu
