#include "cpu/indexing/picks.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace ringlet::cpu {
namespace {

// Offsets that are used once come in short blocks, so that reading the next indices overlaps with
// reading the table. Those that rows share may cover a 4K image.
constexpr int64_t block_offsets = 256;
constexpr int64_t shared_offsets = 4096;

void fill_evenly(std::span<int64_t> offsets, int64_t first, int64_t step) {
  if (first == 0 && step == 0) return void(std::ranges::fill(offsets, 0));
  for (int64_t& offset : offsets) offset = std::exchange(first, first + step);
}

bool are_consecutive(DimsView offsets, int64_t bytes) {
  const auto has_gap = [=](int64_t a, int64_t b) { return b != a + bytes; };
  return std::ranges::adjacent_find(offsets, has_gap) == offsets.end();
}

}  // namespace

// Whole rows of one matrix, or a part of one row.
struct PickPlan::Block {
  int64_t rows;
  int64_t columns;
  std::array<int64_t, block_offsets> row_offsets;
  std::array<int64_t, shared_offsets> column_offsets;
  std::array<int64_t, block_offsets> offsets;  // Of each chunk, if an index is full.
};

void PickPlan::plan(const View& table, int64_t axis, std::span<const View> indices) {
  const int64_t size = size_of(table.dtype);
  targets_.clear();
  int64_t inner = axis;
  for (const View& index : indices) {
    targets_.push_back({nullptr, index.dtype, 0, table.shape[inner], table.strides[inner] * size});
    ++inner;
  }
  int64_t dense = table.rank();
  while (dense > inner &&
         is_dense(table.shape.subspan(dense - 1), table.strides.subspan(dense - 1))) {
    --dense;
  }
  chunk_bytes_ = byte_count(table.dtype, table.shape.subspan(dense));

  extents_.clear();
  strides_.clear();
  for (int64_t i = 0; i < axis; ++i) add_axis(table.shape[i], table.strides[i] * size);
  for (int i = 0; i < indices[0].rank(); ++i) add_axis(indices[0].shape[i], 0, indices, i);
  for (int64_t i = inner; i < dense; ++i) add_axis(table.shape[i], table.strides[i] * size);
  while (extents_.size() < 2) {
    extents_.insert(extents_.begin(), 1);
    strides_.insert(strides_.begin(), tensors(), 0);
  }
  count_ = element_count(extents_);
  has_full_index_ = false;
  for (size_t i = 0; i < indices.size(); ++i) {
    has_full_index_ |= row_stride(i) != 0 && column_stride(i) != 0;
  }
}

// Merges it with the axis before, if the strides allow.
void PickPlan::add_axis(int64_t extent, int64_t table_stride, std::span<const View> indices,
                        size_t index_axis) {
  if (extent == 1) return;
  for (size_t i = 0; i < targets_.size(); ++i) {
    strides_.push_back(indices.empty() ? 0 : indices[i].strides[index_axis]);
  }
  strides_.push_back(table_stride);
  extents_.push_back(extent);
  if (extents_.size() < 2) return;
  for (size_t tensor = 0; tensor < tensors(); ++tensor) {
    if (row_stride(tensor) != column_stride(tensor) * extent) return;
  }
  const auto width = static_cast<int64_t>(tensors());
  strides_.erase(strides_.end() - 2 * width, strides_.end() - width);
  extents_.pop_back();
  extents_.back() *= extent;
}

int64_t PickPlan::offset_of(int64_t chunk, size_t tensor) const {
  int64_t offset = 0;
  for (size_t axis = extents_.size() - 1; chunk > 0; chunk /= extents_[axis--]) {
    offset += chunk % extents_[axis] * stride(axis, tensor);
  }
  return offset;
}

void PickPlan::shape_block(int64_t begin, int64_t end, Block& block) const {
  const int64_t rows = extents_[extents_.size() - 2];
  const int64_t columns = extents_.back();
  const int64_t column = begin % columns;
  if (column > 0 || end - begin < columns ||
      columns > (has_full_index_ ? block_offsets : shared_offsets)) {
    block.rows = 1;
    block.columns = std::min({columns - column, end - begin, block_offsets});
    return;
  }
  block.rows = std::min({rows - begin / columns % rows, (end - begin) / columns,
                         has_full_index_ ? block_offsets / columns : block_offsets});
  block.columns = columns;
}

Picks PickPlan::find(std::span<const View> indices, int64_t begin, Block& block) const {
  const std::span rows = std::span(block.row_offsets).first(block.rows);
  const std::span columns = std::span(block.column_offsets).first(block.columns);
  const size_t table = indices.size();
  fill_evenly(rows, offset_of(begin, table), row_stride(table));
  fill_evenly(columns, 0, column_stride(table));

  const auto run_of = [&](size_t i, int64_t step) {
    IndexRun run = targets_[i];
    run.data = indices[i].data + offset_of(begin, i) * size_of(run.dtype);
    run.step = step;
    return run;
  };
  const auto is_full = [&](size_t i) {
    return block.rows > 1 && row_stride(i) != 0 && column_stride(i) != 0;
  };
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_full(i)) continue;
    const bool is_by_row = column_stride(i) == 0 && (block.rows == 1 || row_stride(i) != 0);
    const std::span offsets = is_by_row ? rows : columns;
    routines_->add_offsets(run_of(i, is_by_row ? row_stride(i) : column_stride(i)),
                           std::ssize(offsets), 0, offsets.data(), offsets.data());
  }

  bool is_spread = false;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (!is_full(i)) continue;
    IndexRun run = run_of(i, column_stride(i));
    const int64_t pitch = row_stride(i) * size_of(run.dtype);
    for (int64_t row = 0; row < block.rows; ++row, run.data += pitch) {
      int64_t* out = block.offsets.data() + row * block.columns;
      routines_->add_offsets(run, block.columns, is_spread ? 0 : rows[row],
                             is_spread ? out : columns.data(), out);
    }
    is_spread = true;
  }
  if (is_spread) {
    rows[0] = 0;
    return {rows.first(1), std::span(block.offsets).first(block.rows * block.columns),
            chunk_bytes_};
  }
  if (!are_consecutive(columns, chunk_bytes_)) return {rows, columns, chunk_bytes_};
  return {columns.first(1), rows, chunk_bytes_ * block.columns};
}

void PickPlan::walk(std::span<const View> indices, int64_t begin, int64_t end, PickAction action,
                    std::byte* table, std::byte* packed) const {
  for (Block block; begin < end; begin += block.rows * block.columns) {
    shape_block(begin, end, block);
    action(find(indices, begin, block), table, packed + begin * chunk_bytes_);
  }
}

}  // namespace ringlet::cpu
