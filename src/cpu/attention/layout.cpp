#include "cpu/attention/layout.hpp"

#include <utility>

#include "cpu/gemm/output.hpp"
#include "cpu/gemm/panels.hpp"

namespace ringlet::cpu {

void AttentionLayout::update(const runtime::Call& call) {
  const DimsView shape = call.results[0].shape;
  next_signature_.assign(shape.begin(), shape.end());
  for (const runtime::View& operand : call.operands) {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      next_signature_.push_back(operand.shape[axis] == 1 ? 0 : operand.strides[axis]);
    }
  }
  if (next_signature_ == signature_) return;
  signature_.clear();  // Until the rest has succeeded.

  // The axes along which keys and values repeat are those of rows, and the others those of heads.
  const size_t rank = shape.size();
  const Dims keys = broadcast_strides(call.operands[1], rank);
  const Dims values = broadcast_strides(call.operands[2], rank);
  Dims head_shape(rank - 1, 1);
  Dims group_shape(rank - 1, 1);
  size_t row_axis = rank - 2;
  for (size_t axis = 0; axis + 1 < rank; ++axis) {
    const bool is_shared = axis + 2 == rank || (keys[axis] == 0 && values[axis] == 0);
    (is_shared ? group_shape : head_shape)[axis] = shape[axis];
    if (is_shared && shape[axis] > shape[row_axis]) row_axis = axis;
  }
  rows = std::exchange(group_shape[row_axis], 1);
  groups = element_count(group_shape);
  heads = element_count(head_shape);
  tiles_of_group_ = divide_up(rows, tile_rows);

  const auto addressing = [&](const Dims& strides, size_t axis_of_rows) {
    return Addressing{offsets_of(head_shape, strides), offsets_of(group_shape, strides),
                      strides[axis_of_rows], strides.back()};
  };
  result = addressing(dense_strides(shape), row_axis);
  operands.clear();
  for (const runtime::View& operand : call.operands) {
    const bool is_cache = operands.size() == 1 || operands.size() == 2;
    operands.push_back(
        addressing(broadcast_strides(operand, rank), is_cache ? rank - 2 : row_axis));
  }
  std::swap(signature_, next_signature_);
}

}  // namespace ringlet::cpu
