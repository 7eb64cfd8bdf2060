#include "cpu/loop_nest.hpp"

#include <cstring>

namespace ringlet::cpu {

void LoopNest::merge_last_axis() {
  const size_t rank = axes_.size() / width_;
  if (rank < 2) return;
  const size_t inner = rank - 1;
  for (size_t tensor = 0; tensor + 1 < width_; ++tensor) {
    if (stride(inner - 1, tensor) != stride(inner, tensor) * extent(inner)) return;
  }
  axes_[inner * width_] *= extent(inner - 1);
  const auto last = axes_.end() - static_cast<int64_t>(width_);
  axes_.erase(last - static_cast<int64_t>(width_), last);
}

// The axis along which a transposed tensor is contiguous, so that it is read in tiles. Otherwise
// the last axis but one, unless that makes matrices too small to repay a call.
size_t LoopNest::best_row_axis() const {
  constexpr int64_t fewest_elements = 256;
  for (size_t tensor = 0; tensor + 1 < width_; ++tensor) {
    if (column_stride(tensor) == 0 || column_stride(tensor) == 1) continue;
    for (size_t axis = 0; axis + 1 < rank_; ++axis) {
      if (stride(axis, tensor) == 1) return axis;
    }
  }
  size_t best = rank_ - 2;
  for (size_t axis = best; axis-- > 0 && extent(best) * columns() < fewest_elements;) {
    if (extent(axis) > extent(best)) best = axis;
  }
  return best;
}

void LoopNest::choose_matrices() {
  while (axes_.size() < 2 * width_) {
    axes_.insert(axes_.begin(), width_, 0);
    axes_.front() = 1;
  }
  rank_ = axes_.size() / width_;
  matrices_ = 1;
  if (rank_ == 2) return;
  const auto start = [&](size_t axis) { return axes_.data() + axis * width_; };
  const size_t row_axis = best_row_axis();
  std::rotate(start(row_axis), start(row_axis + 1), start(rank_ - 1));
  for (size_t axis = 0; axis + 2 < rank_; ++axis) matrices_ *= extent(axis);
}

int64_t LoopNest::offset(const Piece& piece, size_t tensor) const {
  int64_t total = piece.row * row_stride(tensor) + piece.column * column_stride(tensor);
  if (rank_ == 2) return total;
  int64_t rest = piece.matrix;
  for (size_t axis = rank_ - 3; axis > 0; --axis) {
    total += rest % extent(axis) * stride(axis, tensor);
    rest /= extent(axis);
  }
  return total + rest * stride(0, tensor);
}

LoopNest::Share LoopNest::share_of(int64_t task) const {
  const int64_t all_rows = matrices_ * rows();
  if (tasks_ == 1) return {0, all_rows, 0, columns()};
  if (all_rows >= 4 * tasks_) {
    return {all_rows * task / tasks_, all_rows * (task + 1) / tasks_, 0, columns()};
  }
  // Cuts at multiples of 64 elements keep two threads out of one cache line.
  const auto cut = [&](int64_t index) {
    return index == tasks_ ? columns() : columns() * index / tasks_ / 64 * 64;
  };
  return {0, all_rows, cut(task), cut(task + 1) - cut(task)};
}

void StridedCopy::plan(int64_t element_size, DimsView shape, DimsView from_strides,
                       DimsView to_strides, const ThreadPool* threads) {
  const int64_t count = element_count(shape);
  const int64_t tasks = threads != nullptr ? task_count(*threads, count * element_size / 4) : 1;
  element_size_ = element_size;
  block_bytes_ = count * element_size;
  if (count == 0 || (tasks == 1 && is_dense(shape, from_strides) && is_dense(shape, to_strides))) {
    return;
  }
  block_bytes_ = -1;
  nest_.plan(shape, 2, tasks, [&](size_t tensor, size_t axis) {
    return tensor == 0 ? from_strides[axis] : to_strides[axis];
  });
}

void StridedCopy::run(const std::byte* from, std::byte* to, ThreadPool& threads) const {
  if (block_bytes_ > 0) std::memcpy(to, from, block_bytes_);
  if (block_bytes_ >= 0) return;
  const auto copy = [&](int64_t rows, int64_t columns, int64_t from_offset, int64_t to_offset) {
    copy_matrix(element_size_, rows, columns,
                {from + from_offset * element_size_, nest_.row_stride(0), nest_.column_stride(0)},
                to + to_offset * element_size_, nest_.row_stride(1), nest_.column_stride(1));
  };
  if (nest_.is_one_piece()) return copy(nest_.rows(), nest_.columns(), 0, 0);
  nest_.for_pieces(threads, [&](const LoopNest::Piece& piece) {
    copy(piece.rows, piece.columns, nest_.offset(piece, 0), nest_.offset(piece, 1));
  });
}

void assign_dense_strides(Dims& strides, DimsView shape) {
  strides.resize(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
}

AroundAxis::AroundAxis(DimsView shape, int64_t axis)
    : outer(element_count(shape.first(axis))),
      extent(shape[axis]),
      inner(element_count(shape.subspan(axis + 1))) {}

}  // namespace ringlet::cpu
