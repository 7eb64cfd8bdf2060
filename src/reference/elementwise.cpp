// Primitives that make each element on its own: the sources, and `map`.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "reference/definitions.hpp"
#include "reference/scalar.hpp"
#include "support/noise.hpp"

namespace ringlet::reference {
namespace {

// Enough elements to hide the cost of interpreting an instruction, and few enough to stay in cache.
constexpr int64_t block_length = 256;

// Reads a strided tensor in row-major order, some elements at a time.
class Reader {
 public:
  explicit Reader(const Tensor& tensor) : data_(tensor.data), size_(size_of(tensor.dtype)) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t extent = tensor.shape[axis];
      const int64_t stride = tensor.strides[axis];
      if (extent == 1) continue;
      if (row_length_ > 1 && row_stride_ != extent * stride) {
        outer_shape_.push_back(std::exchange(row_length_, 1));
        outer_strides_.push_back(row_stride_);
      }
      row_length_ *= extent;
      row_stride_ = stride;
    }
    row_.resize(outer_shape_.size());
  }

  void read(std::byte* out, int64_t count) {
    constexpr int64_t dense = 1;
    while (count > 0) {
      const int64_t length = std::min(count, row_length_ - column_);
      int64_t offset = column_ * row_stride_;
      for (size_t axis = 0; axis < row_.size(); ++axis) offset += row_[axis] * outer_strides_[axis];
      copy_elements(size_, {&length, 1}, data_ + offset * size_, {&row_stride_, 1}, out,
                    {&dense, 1});
      out += length * size_;
      count -= length;
      column_ += length;
      if (column_ == row_length_) {
        column_ = 0;
        next_position(row_, outer_shape_);
      }
    }
  }

 private:
  const std::byte* data_;
  int64_t size_;
  // Neighbouring axes that one stride can walk are merged, and the last of them is the row.
  Dims outer_shape_;
  Dims outer_strides_;
  int64_t row_length_ = 1;
  int64_t row_stride_ = 1;
  Dims row_;
  int64_t column_ = 0;
};

// Runs a formula a block at a time, with a block of storage for each instruction.
class FormulaInterpreter {
 public:
  FormulaInterpreter(const ir::Formula& formula, const Dims& shape, Operands operands)
      : formula_(formula) {
    const int64_t length = std::min(block_length, element_count(shape));
    for (const ir::Instruction& instruction : formula.code) {
      blocks_.emplace_back(length * size_of(instruction.dtype));
      if (instruction.op != ir::ScalarOp::operand) continue;
      const Tensor& operand = operands[instruction.integer];
      expect(operand.dtype == instruction.dtype, "a formula mistakes the type of an operand");
      readers_.emplace_back(broadcast(operand, shape));
    }
  }

  // Computes the next elements of the result. Strings among them last as long as the interpreter.
  void run(std::byte* result, int64_t count) {
    auto reader = readers_.begin();
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const ir::Instruction& instruction = formula_.code[i];
      std::byte* out = i + 1 == blocks_.size() ? result : blocks_[i].data();
      if (instruction.op == ir::ScalarOp::operand) {
        (reader++)->read(out, count);
      } else {
        compute(instruction, out, count);
      }
    }
  }

 private:
  void compute(const ir::Instruction& instruction, std::byte* out, int64_t count) {
    std::array<Block, 3> arguments{};
    for (size_t i = 0; i < arguments.size(); ++i) {
      const int32_t source = instruction.arguments[i];
      arguments[i] = {formula_.code[source].dtype, blocks_[source].data()};
    }
    compute_block(instruction, std::span(arguments).first(arity(instruction.op)), out, count);
  }

  const ir::Formula& formula_;
  std::vector<std::vector<std::byte>> blocks_;
  std::vector<Reader> readers_;  // One for each `operand` instruction, in order.
};

float uniform(uint64_t bits) { return static_cast<float>(bits & 0xffffff) * 0x1p-24F; }

// The Box-Muller transform.
float normal(uint64_t bits) {
  const float radius = std::sqrt(-2 * std::log(1 - uniform(bits)));
  return radius * std::cos(2 * std::numbers::pi_v<float> * uniform(bits >> 32));
}

}  // namespace

Tensor evaluate(const ir::Const& op, Operands /*operands*/) { return op.value; }

Tensor evaluate(const ir::Iota& op, Operands /*operands*/) {
  Tensor result = Tensor::empty(DType::i64, {value_of(op.count)});
  for (int64_t i = 0; i < result.shape[0]; ++i) result.as<int64_t>()[i] = i;
  return result;
}

// The same for the same seed. Whoever runs the node gives it a new one each time.
Tensor evaluate(const ir::Random& op, Operands /*operands*/) {
  const auto start = static_cast<uint64_t>(op.seed);
  Tensor result = Tensor::empty(DType::f32, values_of(op.shape));
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    const uint64_t bits = scramble(start + i);
    result.as<float>()[i] = op.normal ? normal(bits) : uniform(bits);
  }
  return result;
}

Tensor evaluate(const ir::FromScalars& op, Operands /*operands*/) {
  return Tensor::of_integers(op.dtype, op.shape, values_of(op.values));
}

Tensor evaluate(const ir::Map& op, Operands operands) {
  return evaluate_formula(op.formula, values_of(op.shape), operands);
}

Tensor evaluate_formula(const ir::Formula& formula, const Dims& shape, Operands operands) {
  Tensor result = Tensor::empty(formula.dtype(), shape);
  FormulaInterpreter interpreter(formula, shape, operands);
  for (int64_t start = 0, count = result.size(); start < count; start += block_length) {
    interpreter.run(result.data + start * size_of(result.dtype),
                    std::min(block_length, count - start));
  }
  return result.dtype == DType::string ? result.clone() : result;
}

}  // namespace ringlet::reference
