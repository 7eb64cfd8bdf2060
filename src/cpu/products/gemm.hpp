// The one driver behind matmul and convolutions: it shares a product among threads, cuts each
// share into blocks that fit the cache, and feeds those to a microkernel.
#pragma once

#include <optional>
#include <vector>

#include "cpu/products/output.hpp"
#include "cpu/products/panels.hpp"
#include "cpu/products/windows.hpp"

namespace ringlet::cpu {

// For each index of the leading axes, a row of `a` times a matrix of `b`.
struct Problem {
  Dims extents;  // Of the leading axes.
  int64_t columns = 0;
  int64_t depth = 0;  // Of each tap.

  Stream a;  // Its rows are contiguous.
  // In a convolution, these find a row's taps from its position, and `a` only selects channels.
  std::optional<Windows> windows;
  Stream position;

  Stream b;
  int64_t b_row_step = 0;
  std::optional<Panels> panels;  // If `b` is packed, these replace its row and column steps.

  std::vector<Stream> members;  // Of the Output.
  const Microkernels* kernels = &microkernels();
};

class Gemm {
 public:
  Gemm(Problem problem, int threads);

  int64_t scratch_bytes() const { return worker_bytes_ * (tasks_ > 1 ? threads_ : 1); }
  void run(const float* a, const std::byte* b, const Output& output, std::byte* scratch,
           ThreadPool& threads) const;

 private:
  class Worker;
  enum class Method : uint8_t {
    tiles,           // Of float32 panels.
    widened_tiles,   // Of narrow panels, widened a block at a time.
    packing_tiles,   // Of a strided matrix, packed a block at a time.
    tiles_in_place,  // Of a matrix with contiguous rows, when too few tiles would repay a copy.
    dots,
  };

  void fold_rows();
  void choose_method();
  void choose_blocks();
  void choose_shares();
  int64_t taps() const { return problem_.windows ? problem_.windows->taps() : 1; }
  bool is_one_row() const { return rows_ == 1 && taps() == 1; }

  Problem problem_;  // Its last leading axis is the rows; the others are the batch.
  const Microkernels* kernels_;
  int threads_;
  int64_t rows_ = 1;
  int64_t batch_ = 1;
  Method method_ = Method::tiles;
  DType storage_ = DType::f32;

  // A block of `b` is these taps, or this depth of one tap, by these columns.
  int64_t block_taps_ = 1;
  int64_t block_depth_ = 0;
  int64_t block_columns_ = 0;

  // Each matrix of the result is cut into a grid, and a task takes a run of the cells.
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t column_unit_ = 1;
  int64_t tasks_ = 1;

  // A worker's scratch holds a corner, a table of row pointers, and a copy of a block.
  int64_t table_offset_ = 0;
  int64_t copy_offset_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace ringlet::cpu
