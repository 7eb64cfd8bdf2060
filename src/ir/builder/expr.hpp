// Array arithmetic that builds IR, so that an operator reads like its definition:
//
//   return x * clamp(x / 6 + 0.5, 0, 1);
//
// These functions take negative axes, broadcast as NumPy does, and add the checks that their
// primitives rely on. Shapes that can never fit throw a ShapeError.
#pragma once

#include <concepts>
#include <functional>
#include <variant>

#include "ir/builder/builder.hpp"

namespace ringlet::ir {

// A value, and the builder that receives whatever is computed from it. False if absent.
class Expr {
 public:
  Expr() = default;
  Expr(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  Builder& builder() const { return *builder_; }
  Value* value() const { return value_; }

  const Type& type() const { return value_->type; }
  DType dtype() const { return value_->dtype(); }
  const Shape& shape() const { return value_->shape(); }
  int64_t rank() const { return value_->rank(); }
  Extent size() const { return product(shape()); }
  int64_t axis(int64_t axis) const;  // Made non-negative; throws a ShapeError if out of range.
  const Extent& extent(int64_t index) const { return shape()[axis(index)]; }

 private:
  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
};

using Exprs = std::vector<Expr>;

int64_t normalise_axis(int64_t axis, int64_t rank);
Values values_of(const Exprs& exprs);
// Any primitive with one result and at least one operand. The caller has made the checks.
Expr make(Op op, const Exprs& operands);

// Sources ---------------------------------------------------------------------------------------

Expr constant(Builder& builder, Tensor value);
Expr scalar(Builder& builder, DType dtype, double value);
Expr full(Builder& builder, DType dtype, Shape shape, double value);
Expr iota(Builder& builder, const Extent& count);
Expr iota(Builder& builder, const Extent& count, int64_t axis, int64_t rank);  // Other axes are 1.
Expr scalar_of(Builder& builder, const Extent& value, DType dtype = DType::i64);
Expr vector_of(Builder& builder, Extents values, DType dtype = DType::i64);

// Elementwise -----------------------------------------------------------------------------------

// An array, or a number or an extent that takes the type of the array beside it.
struct Operand {
  // NOLINTBEGIN(*-explicit-*)
  Operand(const Expr& expr) : value(expr) {}
  Operand(const Extent& extent) : value(extent) {}
  Operand(std::integral auto number) : value(Extent(number)) {}
  Operand(double number) : value(number) {}
  // NOLINTEND(*-explicit-*)
  std::variant<Expr, Extent, double> value;
};

// The operand as an array. A number or an extent becomes a scalar of this type.
Expr materialise(Builder& builder, const Operand& operand, DType dtype);

// At least one argument is an array.
Expr apply(ScalarOp op, const std::vector<Operand>& arguments);
Expr cast(const Expr& x, DType dtype);
Expr bitcast(const Expr& x, DType dtype);
// Between numbers alone, `select` gives f32.
Expr select(const Expr& condition, const Operand& if_true, const Operand& if_false);
Expr clamp(const Expr& x, const Operand& low, const Operand& high);

#define RINGLET_UNARY(function, op) \
  inline Expr function(const Expr& x) { return ir::apply(ScalarOp::op, {x}); }
#define RINGLET_BINARY(function, op, first, second)         \
  template <class A, class B>                               \
    requires std::same_as<A, Expr> || std::same_as<B, Expr> \
  Expr function(const A& a, const B& b) {                   \
    return ir::apply(ScalarOp::op, {first, second});        \
  }
RINGLET_UNARY(operator-, neg)
RINGLET_UNARY(operator~, bit_not)
RINGLET_UNARY(abs, abs)
RINGLET_UNARY(floor, floor)
RINGLET_UNARY(ceil, ceil)
RINGLET_UNARY(round, round)
RINGLET_UNARY(sqrt, sqrt)
RINGLET_UNARY(exp, exp)
RINGLET_UNARY(log, log)
RINGLET_UNARY(tanh, tanh)
RINGLET_UNARY(erf, erf)
RINGLET_UNARY(sigmoid, sigmoid)
RINGLET_UNARY(softplus, softplus)
RINGLET_BINARY(operator+, add, a, b)
RINGLET_BINARY(operator-, sub, a, b)
RINGLET_BINARY(operator*, mul, a, b)
RINGLET_BINARY(operator/, div, a, b)
RINGLET_BINARY(operator&, bit_and, a, b)
RINGLET_BINARY(operator|, bit_or, a, b)
RINGLET_BINARY(operator^, bit_xor, a, b)
RINGLET_BINARY(operator<, less, a, b)
RINGLET_BINARY(operator>, less, b, a)
RINGLET_BINARY(operator<=, less_equal, a, b)
RINGLET_BINARY(operator>=, less_equal, b, a)
RINGLET_BINARY(equal, equal, a, b)
RINGLET_BINARY(minimum, min, a, b)
RINGLET_BINARY(maximum, max, a, b)
RINGLET_BINARY(pow, pow, a, b)
#undef RINGLET_UNARY
#undef RINGLET_BINARY

// The shape that both broadcast to, with a check that they do.
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);

// Views -----------------------------------------------------------------------------------------

Expr reshape(const Expr& x, Shape shape);  // Extents are literal: 0 and -1 mean nothing special.
Expr transpose(const Expr& x, Dims permutation);
Expr move_axis(const Expr& x, int64_t from, int64_t to);
Expr broadcast_to(const Expr& x, Shape shape);
Expr unsqueeze(const Expr& x, const Dims& axes);  // Axes of the result.
Expr squeeze(const Expr& x, const Dims& axes);
// The caller knows that these elements exist.
Expr slice(const Expr& x, int64_t axis, const Extent& start, const Extent& count,
           const Extent& step = 1);
Expr index(const Expr& x, int64_t axis, const Extent& position);  // Drops the axis.
Expr reverse(const Expr& x, int64_t axis);
// The same value, with a symbol in place of a large extent.
Expr abbreviated(const Expr& x);

// Movement, reductions and products -------------------------------------------------------------

Expr concat(const Exprs& parts, int64_t axis);
Expr stack(const Exprs& parts, int64_t axis);
// A negative amount crops.
Expr pad(const Expr& x, const Extents& before, const Extents& after, const Operand& fill = 0,
         PadMode mode = PadMode::constant);
// The indices broadcast together, and the updates to the shape that a gather would give.
Expr gather(const Expr& x, int64_t axis, const Exprs& indices);
Expr scatter(const Expr& x, int64_t axis, const Exprs& indices, const Expr& updates,
             Combine combine = Combine::replace);
// The axes stay, with extent 1.
Expr reduce(const Expr& x, Combine combine, const Dims& axes);
Expr sum(const Expr& x, const Dims& axes);
Expr mean(const Expr& x, const Dims& axes);
Expr matmul(const Expr& a, const Expr& b,
            const MatMul& op = {});  // Takes vectors too, as NumPy does.

// Control ---------------------------------------------------------------------------------------

// A new symbol for the iteration number of a loop, and the range of the number that ran.
Extent iteration_symbol(const Extent& count);
constexpr Range trip_range{.low = 0};

// A counted loop. `body` gets the iteration number and the carried values. It returns the next
// carried values, whose shapes do not change, and then a row of each scan output. The results are
// the last carried values, and then the scan outputs, whose first axis is the iteration.
Exprs repeat(Builder& builder, const Extent& count, const Exprs& initial,
             const std::function<Exprs(const Extent& iteration, const Exprs& carried)>& body);

}  // namespace ringlet::ir
