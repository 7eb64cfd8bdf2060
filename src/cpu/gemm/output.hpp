// Where a GEMM's sums go: its result, the epilogue's operands, and the work between them.
#pragma once

#include <vector>

#include "cpu/gemm/epilogue.hpp"
#include "cpu/gemm/separate_epilogue.hpp"
#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// How a tensor is addressed over a GEMM's leading axes and its columns, in elements.
struct Indexing {
  int64_t offset = 0;
  Dims steps;
  int64_t column_step = 0;
};

// The epilogue operands are the tensors that have the result's shape: first the sums, then the
// node's later operands, and last the result. A float32 result holds its own sums. Integer sums
// have no tensor, since the driver keeps them one tile at a time.
class Output {
 public:
  explicit Output(const ir::Node& node);

  // Returns the indexing of each operand, over the result's own axes.
  std::vector<Indexing> prepare(const runtime::Call& call);

  int64_t scratch_bytes() const { return sums_bytes_; }
  // Notes where the operands are in this run.
  void bind(const runtime::Call& call, std::byte* scratch);

  // Tile pointers are a Strided for each operand, at the same row and column of the result.
  Strided locate(size_t operand, int64_t offset, int64_t row_step, int64_t column_step) const {
    return {operands_[operand].data + offset * operands_[operand].element_size, row_step,
            column_step};
  }
  void move_down(Strided* pointers, int64_t rows) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      pointers[i].data += rows * pointers[i].row * operands_[i].element_size;
    }
  }
  static float* sums_at(const Strided* pointers) {
    return reinterpret_cast<float*>(const_cast<std::byte*>(pointers[0].data));
  }
  TileEpilogue epilogue_at(const Strided* pointers) const {
    return epilogue_.epilogue_at(pointers);
  }
  // Does what a TileEpilogue could not.
  void complete(const Strided* pointers, int64_t rows, int64_t columns) const;
  bool needs_completion() const { return separate_ || epilogue_.rest; }

 private:
  struct Operand {
    std::byte* data = nullptr;
    int64_t element_size = 0;
  };

  std::optional<SeparateEpilogue> separate_;  // In place of `epilogue_`, if the sums are not f32.
  ir::Formula formula_;
  std::vector<bool> can_add_;  // What `epilogue_` was divided for.
  Epilogue epilogue_;
  std::vector<Operand> operands_;
  int64_t sums_bytes_ = 0;
};

// The strides of a view over the last `rank` axes of a shape that it broadcasts to.
Dims broadcast_strides(const runtime::View& view, size_t rank);

}  // namespace ringlet::cpu
