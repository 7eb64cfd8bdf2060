// Primitives that rearrange elements: the views, concat, pad, gather and scatter.
#include <algorithm>
#include <array>

#include "reference/definitions.hpp"
#include "reference/scalar.hpp"
#include "reference/wide.hpp"

namespace ringlet::reference {
namespace {

// Copied strings still point at the operands' characters, until the result is cloned.
Tensor owning(const Tensor& result) {
  return result.dtype == DType::string ? result.clone() : result;
}

// Copies `part` into the block of `whole` whose first element is at `starts`.
void place(const Tensor& part, const Tensor& whole, const Dims& starts) {
  if (part.size() == 0) return;
  const Tensor block = whole.sliced(starts, Dims(starts.size(), 1), part.shape);
  copy_elements(size_of(part.dtype), part.shape, part.data, part.strides, block.data,
                block.strides);
}

bool is_within(int64_t start, int64_t step, int64_t count, int64_t extent) {
  int64_t last = 0;
  return !__builtin_mul_overflow(count - 1, step, &last) &&
         !__builtin_add_overflow(last, start, &last) && std::min(start, last) >= 0 &&
         std::max(start, last) < extent;
}

int64_t floor_mod(int64_t a, int64_t b) { return (a % b + b) % b; }

// The element that a pad repeats at `position`, on an axis that is not empty.
int64_t padded_from(ir::PadMode mode, int64_t position, int64_t extent) {
  if (mode == ir::PadMode::wrap) return floor_mod(position, extent);
  if (mode == ir::PadMode::edge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = 2 * (extent - 1);
  const int64_t phase = floor_mod(position, period);
  return std::min(phase, period - phase);
}

Tensor pad_axis(const Tensor& x, ir::PadMode mode, int64_t axis, int64_t before, int64_t extent) {
  expect(x.shape[axis] > 0, "a pad repeats an empty axis");
  const Tensor positions = Tensor::empty(DType::i64, {extent});
  for (int64_t i = 0; i < extent; ++i) {
    positions.as<int64_t>()[i] = padded_from(mode, i - before, x.shape[axis]);
  }
  return evaluate(ir::Gather{axis}, std::array{x, positions});
}

// The blocks of `x` that a gather reads and a scatter writes. A block is what remains of `x` once
// the axes before `axis` and the indexed axes are fixed.
class Selection {
 public:
  Selection(const Tensor& x, int64_t axis, Operands indices)
      : x_(x), axis_(axis), after_(axis + std::ssize(indices)), picks_(indices[0].size()) {
    for (size_t i = 0; i < indices.size(); ++i) {
      expect(indices[i].shape == indices[0].shape, "indices differ in shape");
      add_picks(converted(indices[i], DType::i64), axis + static_cast<int64_t>(i));
    }
    shape_.assign(x.shape.begin(), x.shape.begin() + axis);
    shape_.insert(shape_.end(), indices[0].shape.begin(), indices[0].shape.end());
    shape_.insert(shape_.end(), x.shape.begin() + after_, x.shape.end());
  }

  const Dims& shape() const { return shape_; }  // Of all the blocks together.
  DimsView block_shape() const { return DimsView(x_.shape).subspan(after_); }
  DimsView block_strides() const { return DimsView(x_.strides).subspan(after_); }

  // Visits each block in row-major order, beside its place in `packed`: dense, and of shape().
  template <class Visitor>
  void for_each_block(const Tensor& packed, const Visitor& visit) const {
    if (packed.size() == 0) return;
    const int64_t size = size_of(x_.dtype);
    const int64_t block_bytes = byte_count(x_.dtype, block_shape());
    std::byte* place = packed.data;
    for (const int64_t outer : offsets_of(DimsView(x_.shape).first(axis_), x_.strides)) {
      for (const int64_t pick : picks_) {
        visit(x_.data + (outer + pick) * size, place);
        place += block_bytes;
      }
    }
  }

 private:
  void add_picks(const Tensor& indices, int64_t axis) {
    const int64_t extent = x_.shape[axis];
    for (size_t i = 0; i < picks_.size(); ++i) {
      const int64_t index = indices.as<int64_t>()[i];
      if (index < -extent || index >= extent) {
        fail(ErrorKind::run_error, "index {} is out of range for an axis of extent {}", index,
             extent);
      }
      picks_[i] += (index < 0 ? index + extent : index) * x_.strides[axis];
    }
  }

  const Tensor& x_;
  int64_t axis_;
  int64_t after_;
  Dims picks_;  // The offset that each index adds.
  Dims shape_;
};

ir::ScalarOp scalar_op_of(ir::Combine combine) {
  switch (combine) {
    case ir::Combine::add: return ir::ScalarOp::add;
    case ir::Combine::mul: return ir::ScalarOp::mul;
    case ir::Combine::min: return ir::ScalarOp::min;
    case ir::Combine::max: return ir::ScalarOp::max;
    default: return ir::ScalarOp::cast;  // To the same type, which copies.
  }
}

}  // namespace

Tensor evaluate(const ir::Reshape& op, Operands operands) {
  Dims shape = values_of(op.shape);
  expect(element_count(shape) == operands[0].size(), "a reshape changes the number of elements");
  return operands[0].reshaped(std::move(shape));
}

Tensor evaluate(const ir::Transpose& op, Operands operands) {
  return operands[0].transposed(op.permutation);
}

Tensor evaluate(const ir::Broadcast& op, Operands operands) {
  return broadcast(operands[0], values_of(op.shape));
}

Tensor evaluate(const ir::Slice& op, Operands operands) {
  const Tensor& x = operands[0];
  const Dims starts = values_of(op.starts);
  const Dims steps = values_of(op.steps);
  const Dims shape = values_of(op.shape);
  const bool is_empty = element_count(shape) == 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    expect(is_empty || is_within(starts[axis], steps[axis], shape[axis], x.shape[axis]),
           "a slice is out of range");
  }
  return x.sliced(starts, steps, shape);
}

Tensor evaluate(const ir::Concat& op, Operands operands) { return join(operands, op.axis, false); }

Tensor join(Operands parts, int64_t axis, bool stack) {
  const Tensor& first = parts[0];
  const int64_t rank = first.rank() + (stack ? 1 : 0);
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::run_error, "axis {} is out of range for rank {}", axis, rank);
  }
  if (axis < 0) axis += rank;
  Dims shape = first.shape;
  if (stack) shape.insert(shape.begin() + axis, 1);
  shape[axis] = 0;

  std::vector<Tensor> blocks(parts.begin(), parts.end());
  for (Tensor& block : blocks) {
    Dims expected = first.shape;
    if (!stack && block.rank() == rank) expected[axis] = block.shape[axis];
    if (block.shape != expected || block.dtype != first.dtype) {
      fail(ErrorKind::run_error, "cannot {} {} {} and {} {} on axis {}",
           stack ? "stack" : "concatenate", first.dtype, to_string(first.shape), block.dtype,
           to_string(block.shape), axis);
    }
    if (stack) {
      block.shape.insert(block.shape.begin() + axis, 1);
      block.strides.insert(block.strides.begin() + axis, 0);
    }
    shape[axis] += block.shape[axis];
  }

  const Tensor result = Tensor::empty(first.dtype, shape);
  Dims starts(rank);
  for (const Tensor& block : blocks) {
    place(block, result, starts);
    starts[axis] += block.shape[axis];
  }
  return owning(result);
}

Tensor evaluate(const ir::Pad& op, Operands operands) {
  Tensor x = operands[0];
  const Dims before = values_of(op.before);
  const Dims after = values_of(op.after);
  Dims shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    expect(before[axis] >= 0 && after[axis] >= 0, "a pad is negative");
    if (__builtin_add_overflow(shape[axis], before[axis], &shape[axis]) ||
        __builtin_add_overflow(shape[axis], after[axis], &shape[axis])) {
      fail(ErrorKind::run_error, "the padding on axis {} is too large", axis);
    }
  }
  if (op.mode == ir::PadMode::constant || element_count(shape) == 0) {
    const Tensor result = Tensor::empty(x.dtype, shape);
    place(broadcast(operands[1], shape), result, Dims(shape.size()));
    place(x, result, before);
    return owning(result);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape[axis]) x = pad_axis(x, op.mode, axis, before[axis], shape[axis]);
  }
  return x;
}

Tensor evaluate(const ir::Gather& op, Operands operands) {
  const Tensor& x = operands[0];
  const Selection selection(x, op.axis, operands.subspan(1));
  const Tensor result = Tensor::empty(x.dtype, selection.shape());
  const Dims packed_strides = dense_strides(selection.block_shape());
  selection.for_each_block(result, [&](const std::byte* block, std::byte* packed) {
    copy_elements(size_of(x.dtype), selection.block_shape(), block, selection.block_strides(),
                  packed, packed_strides);
  });
  return owning(result);
}

Tensor evaluate(const ir::Scatter& op, Operands operands) {
  const Tensor result = operands[0].clone();
  const Tensor updates = operands[1].dense();
  const Selection selection(result, op.axis, operands.subspan(2));
  expect(updates.shape == selection.shape(), "a scatter's updates have the wrong shape");
  const ir::Instruction combine{scalar_op_of(op.combine), result.dtype};
  const int64_t count = element_count(selection.block_shape());
  selection.for_each_block(updates, [&](std::byte* block, const std::byte* update) {
    const std::array arguments{Block{result.dtype, update}, Block{result.dtype, block}};
    compute_block(combine, std::span(arguments).first(arity(combine.op)), block, count);
  });
  return owning(result);
}

Tensor evaluate(const ir::WriteCache& op, Operands operands) {
  const Tensor& cache = operands[0];
  const Tensor& update = operands[1];
  const Dims starts = operands[2].integers();
  const int64_t length = value_of(op.length);
  const int64_t count = update.shape[op.axis];
  Dims shape = cache.shape;
  shape[op.axis] = count;
  expect(shape == update.shape && shape[0] == std::ssize(starts) && length >= cache.shape[op.axis],
         "an update does not match its cache");
  shape[op.axis] = length;
  const Tensor result = Tensor::zeros(cache.dtype, shape);
  for (int64_t sequence = 0; sequence < std::ssize(starts); ++sequence) {
    const auto copy = [&](const Tensor& from, int64_t first, int64_t positions, int64_t to) {
      Dims corner(shape.size());
      Dims block = shape;
      corner[0] = sequence;
      corner[op.axis] = first;
      block[0] = 1;
      block[op.axis] = positions;
      const Tensor part = from.sliced(corner, Dims(shape.size(), 1), block);
      corner[op.axis] = to;
      place(part, result, corner);
    };
    ir::require_room_in_cache(op.wraps ? 0 : starts[sequence], count, length);
    if (result.size() == 0) continue;
    const int64_t start = op.wraps ? floor_mod(starts[sequence], length) : starts[sequence];
    const int64_t held = cache.shape[op.axis];
    const int64_t before_end = std::min(count, length - start);
    copy(cache, 0, op.clears_rest ? std::min(start, held) : held, 0);
    copy(update, 0, before_end, start);
    if (before_end < count) copy(update, before_end, count - before_end, 0);
  }
  return owning(result);
}

}  // namespace ringlet::reference
