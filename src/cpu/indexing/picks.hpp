// Finds the chunks of a table that a gather reads or a scatter writes.
//
// The indices are read where they lie, and their offsets are made a block at a time. An index that
// is broadcast costs only its own elements, so a sum of small tables is never written out.
#pragma once

#include <type_traits>

#include "cpu/indexing/index_routines.hpp"
#include "cpu/kernels.hpp"

namespace ringlet::cpu {

// Chunks of `bytes`. In row-major order, they lie at each of `rows` plus each of `columns`.
struct Picks {
  DimsView rows;
  DimsView columns;
  int64_t bytes;
};

// Moves data between the picks of a table and `packed`, where they follow one another.
using PickAction = void (*)(const Picks& picks, std::byte* table, std::byte* packed);

class PickPlan {
 public:
  // The indices are for the table's axes from `axis` on.
  void plan(const View& table, int64_t axis, std::span<const View> indices);

  int64_t count() const { return count_; }
  int64_t chunk_bytes() const { return chunk_bytes_; }

  // Acts on the chunks from `begin` up to `end`, in order. `packed` is where chunk 0 belongs.
  // Throws at a block that has an index out of range.
  void walk(std::span<const View> indices, int64_t begin, int64_t end, PickAction action,
            std::byte* table, std::byte* packed) const;

 private:
  struct Block;

  // An axis of the gathered shape has a stride for each index, and then one for the table in bytes.
  size_t tensors() const { return targets_.size() + 1; }
  int64_t stride(size_t axis, size_t tensor) const { return strides_[axis * tensors() + tensor]; }
  int64_t row_stride(size_t tensor) const { return stride(extents_.size() - 2, tensor); }
  int64_t column_stride(size_t tensor) const { return stride(extents_.size() - 1, tensor); }
  void add_axis(int64_t extent, int64_t table_stride, std::span<const View> indices = {},
                size_t index_axis = 0);
  int64_t offset_of(int64_t chunk, size_t tensor) const;
  void shape_block(int64_t begin, int64_t end, Block& block) const;
  Picks find(std::span<const View> indices, int64_t begin, Block& block) const;

  const IndexRoutines* routines_ = &index_routines();
  std::vector<IndexRun> targets_;  // With neither data nor step.
  Dims extents_;                   // At least two: the rows and the columns come last.
  Dims strides_;
  bool has_full_index_ = false;  // One varies along both the rows and the columns.
  int64_t count_ = 0;
  int64_t chunk_bytes_ = 0;
};

// Calls `visit` with the number, as a compile-time constant if it is a common one: an element, an
// RGB pixel, or a short row.
template <class Visit>
void with_known_bytes(int64_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(std::integral_constant<int64_t, 1>());
    case 2: return visit(std::integral_constant<int64_t, 2>());
    case 3: return visit(std::integral_constant<int64_t, 3>());
    case 4: return visit(std::integral_constant<int64_t, 4>());
    case 8: return visit(std::integral_constant<int64_t, 8>());
    case 12: return visit(std::integral_constant<int64_t, 12>());
    case 16: return visit(std::integral_constant<int64_t, 16>());
    case 32: return visit(std::integral_constant<int64_t, 32>());
    case 64: return visit(std::integral_constant<int64_t, 64>());
    default: return visit(bytes);
  }
}

}  // namespace ringlet::cpu
