// Loops over strided tensors that have one shape. Planning again reuses the plan's memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/parallel.hpp"
#include "cpu/strided.hpp"
#include "support/tensor.hpp"

namespace ringlet::cpu {

// Sees the tensors as a stack of matrices, with as few and as long axes as their strides allow.
class LoopNest {
 public:
  // Part of one matrix.
  struct Piece {
    int64_t matrix;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  // `stride_of(tensor, axis)` is in elements. `tasks` is how many parts for_pieces() makes.
  template <class StrideOf>
  void plan(DimsView shape, size_t tensors, int64_t tasks, const StrideOf& stride_of) {
    width_ = tensors + 1;
    axes_.clear();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      axes_.push_back(shape[axis]);
      for (size_t tensor = 0; tensor < tensors; ++tensor) axes_.push_back(stride_of(tensor, axis));
      merge_last_axis();
    }
    choose_matrices();
    tasks_ = tasks;
  }

  // Whether there is just one piece, whose offsets are all zero.
  bool is_one_piece() const { return matrices_ == 1 && tasks_ == 1; }
  int64_t rows() const { return extent(rank_ - 2); }
  int64_t columns() const { return extent(rank_ - 1); }
  int64_t row_stride(size_t tensor) const { return stride(rank_ - 2, tensor); }
  int64_t column_stride(size_t tensor) const { return stride(rank_ - 1, tensor); }
  int64_t offset(const Piece& piece, size_t tensor) const;  // In elements.

  template <class Visit>
  void for_pieces(ThreadPool& threads, const Visit& visit) const {
    threads.run(tasks_, [&](int64_t task, int /*worker*/) {
      const Share share = share_of(task);
      if (share.columns == 0) return;
      Piece piece{share.begin / rows(), share.begin % rows(), 0, share.column, share.columns};
      for (int64_t left = share.end - share.begin; left > 0; left -= piece.rows) {
        piece.rows = std::min(rows() - piece.row, left);
        visit(piece);
        ++piece.matrix;
        piece.row = 0;
      }
    });
  }

 private:
  // A task's rows, counted through all the matrices, and its columns.
  struct Share {
    int64_t begin;
    int64_t end;
    int64_t column;
    int64_t columns;
  };

  int64_t extent(size_t axis) const { return axes_[axis * width_]; }
  int64_t stride(size_t axis, size_t tensor) const { return axes_[axis * width_ + 1 + tensor]; }
  void merge_last_axis();
  size_t best_row_axis() const;
  void choose_matrices();
  Share share_of(int64_t task) const;

  std::vector<int64_t> axes_;  // For each axis, its extent and then each tensor's stride.
  size_t width_ = 1;
  size_t rank_ = 0;
  int64_t matrices_ = 0;
  int64_t tasks_ = 1;
};

// A planned copy between two layouts of one shape, which may be empty.
class StridedCopy {
 public:
  // Without threads, run() stays on the thread that calls it.
  void plan(int64_t element_size, DimsView shape, DimsView from_strides, DimsView to_strides,
            const ThreadPool* threads);
  void run(const std::byte* from, std::byte* to, ThreadPool& threads) const;

 private:
  int64_t element_size_ = 0;
  int64_t block_bytes_ = 0;  // Negative unless one memcpy does it all.
  LoopNest nest_;
};

// dense_strides(), into memory that is already there.
void assign_dense_strides(Dims& strides, DimsView shape);

// A dense tensor, seen as [outer, extent, inner] around one axis.
struct AroundAxis {
  AroundAxis() = default;
  AroundAxis(DimsView shape, int64_t axis);

  // A line runs along the axis, with a stride of `inner`. They are numbered in row-major order.
  int64_t lines() const { return outer * inner; }
  int64_t start_of(int64_t line) const { return line / inner * extent * inner + line % inner; }

  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
};

}  // namespace ringlet::cpu
