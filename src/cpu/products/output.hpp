// Where a product goes: its result, the epilogue's operands, and the work between them.
#pragma once

#include <vector>

#include "cpu/products/epilogue.hpp"
#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// How a tensor is addressed over a product's leading axes and its columns, in elements.
struct Stream {
  int64_t offset = 0;
  Dims steps;
  int64_t column_step = 0;
};

// The tensors that have the result's shape are its "members": first the float32 sums, then the
// epilogue's operands, and last the result. Unless that has another type, it is the sums.
class Output {
 public:
  explicit Output(const ir::Node& node);

  // Returns a stream for each member, over the result's own axes.
  std::vector<Stream> prepare(const runtime::Call& call);

  size_t member_count() const { return members_.size(); }
  int64_t scratch_bytes() const { return sums_bytes_; }
  // Notes where the members are in this run.
  void bind(const runtime::Call& call, std::byte* scratch);

  // A corner is a Strided for each member, at the same row and column of the result.
  Strided locate(size_t member, int64_t offset, int64_t row_step, int64_t column_step) const {
    return {members_[member].data + offset * members_[member].element_size, row_step, column_step};
  }
  void move_down(Strided* corner, int64_t rows) const {
    for (size_t i = 0; i < members_.size(); ++i) {
      corner[i].data += rows * corner[i].row * members_[i].element_size;
    }
  }
  static float* sums_at(const Strided* corner) {
    return reinterpret_cast<float*>(const_cast<std::byte*>(corner[0].data));
  }
  Finish finish_at(const Strided* corner) const { return epilogue_.finish_at(corner); }
  // Does what a Finish could not.
  void complete(const Strided* corner, int64_t rows, int64_t columns) const;
  bool needs_completion() const { return epilogue_.rest.has_value(); }

 private:
  struct Member {
    std::byte* data = nullptr;
    int64_t element_size = 0;
  };

  ir::Formula formula_;
  std::vector<bool> can_add_;  // What `epilogue_` was divided for.
  Epilogue epilogue_;
  std::vector<Member> members_;
  int64_t sums_bytes_ = 0;
};

// The strides of a view over the last `rank` axes of a shape that it broadcasts to.
Dims broadcast_strides(const runtime::View& view, size_t rank);

}  // namespace ringlet::cpu
