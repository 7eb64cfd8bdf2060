// What each tensor primitive computes: one overload of `evaluate` apiece, behind compute().
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/primitives.hpp"
#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet::reference {

using Operands = std::span<const Tensor>;

// elementwise.cpp
Tensor evaluate(const ir::Const& op, Operands operands);
Tensor evaluate(const ir::Iota& op, Operands operands);
Tensor evaluate(const ir::Random& op, Operands operands);
Tensor evaluate(const ir::FromScalars& op, Operands operands);
Tensor evaluate(const ir::Map& op, Operands operands);
Tensor evaluate_formula(const ir::Formula& formula, const Dims& shape, Operands operands);

// movement.cpp
Tensor evaluate(const ir::Reshape& op, Operands operands);
Tensor evaluate(const ir::Transpose& op, Operands operands);
Tensor evaluate(const ir::Broadcast& op, Operands operands);
Tensor evaluate(const ir::Slice& op, Operands operands);
Tensor evaluate(const ir::Concat& op, Operands operands);
Tensor evaluate(const ir::Pad& op, Operands operands);
Tensor evaluate(const ir::Gather& op, Operands operands);
Tensor evaluate(const ir::Scatter& op, Operands operands);
Tensor evaluate(const ir::WriteCache& op, Operands operands);
// Concatenates one or more tensors along an axis, or stacks them on a new one. Throws an error for
// the user if they do not fit.
Tensor join(Operands parts, int64_t axis, bool stack);

// reductions.cpp
Tensor evaluate(const ir::Reduce& op, Operands operands);
Tensor evaluate(const ir::ArgReduce& op, Operands operands);
Tensor evaluate(const ir::Cumulative& op, Operands operands);
std::vector<Tensor> evaluate(const ir::TopK& op, Operands operands);
Tensor evaluate(const ir::Pool& op, Operands operands);

// products.cpp
Tensor evaluate(const ir::MatMul& op, Operands operands);
Tensor evaluate(const ir::Conv& op, Operands operands);
Tensor evaluate(const ir::ConvTranspose& op, Operands operands);

// selection.cpp
Tensor evaluate(const ir::NonZero& op, Operands operands);
Tensor evaluate(const ir::Nms& op, Operands operands);

// fourier.cpp
Tensor evaluate(const ir::Fourier& op, Operands operands);

// strings.cpp
Tensor evaluate(const ir::Strings& op, Operands operands);
std::vector<Tensor> evaluate(const ir::Tokenise& op, Operands operands);

// searches.cpp
Tensor evaluate(const ir::Lookup& op, Operands operands);
Tensor evaluate(const ir::Trees& op, Operands operands);

// compute.cpp
int64_t value_of(const ir::Extent& constant);
Dims values_of(const ir::Extents& constants);
// Guards what a primitive takes for granted, so that a missing check cannot become a stray read.
void expect(bool holds, std::string_view what);
Tensor broadcast(const Tensor& tensor, const Dims& shape);
// Steps to the next position in row-major order, and from the last to the first.
void next_position(Dims& position, DimsView shape);
// The distance in elements from a tensor's first element to each of them, in row-major order.
Dims offsets_of(DimsView shape, DimsView strides);

}  // namespace ringlet::reference
