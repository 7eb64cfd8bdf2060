// Ways of reading and checking operands that many families share.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Types -----------------------------------------------------------------------------------------

Expr real_input(const Op& op, size_t index);   // Must have a float type.
Expr index_input(const Op& op, size_t index);  // Must be int32 or int64.
// Floats of fewer than 32 bits become f32, so that a definition of several steps rounds once.
Expr widen(const Expr& x);
// The same, and integers become f64.
Expr as_real(const Expr& x);
// The scalar 0, false or empty string, of the type of `x`.
Expr zero_like(const Expr& x);

// Values ----------------------------------------------------------------------------------------

Expr as_scalar(const Expr& x);    // It has one element, at any rank.
Extent as_extent(const Expr& x);  // The same, truncated to an integer.
// The value of a numeric constant that has one element.
std::optional<double> constant_number(const Expr& x);
// An iota to compare with, in a type that is known to hold `count` and is narrow, and so fast.
Expr narrow_iota(ir::Builder& builder, const Extent& count, int64_t axis, int64_t rank);

// Axes and shapes -------------------------------------------------------------------------------

Dims all_axes(int64_t rank);
// Made non-negative, in the order given. None may repeat.
Dims distinct_axes(Dims axes, int64_t rank);
// `axes`, which is an attribute before opset `since` and then input number `index`.
std::optional<Dims> axes_operand(const Op& op, size_t index, int64_t since);
// The extents of the axes from `first` up to, but not including, `last`.
Shape extents_between(const Expr& x, int64_t first, int64_t last);
// The number that an input's extent must be, because it decides a rank or a definition.
int64_t static_extent(const Op& op, size_t index, int64_t axis);

// Checks. `what` names the operand in the message. ----------------------------------------------

void require_rank(const Expr& x, int64_t rank, std::string_view what);
void require_min_rank(const Expr& x, int64_t rank, std::string_view what);
// Returns `x` with exactly these extents.
Expr require_shape(const Expr& x, const Shape& shape, std::string_view what);
// The extent can measure an axis: it is not negative, nor so large that sums of such would wrap.
void require_length(ir::Builder& builder, const Extent& length, std::string_view what);

// Extents, simplified by what the builder knows -------------------------------------------------

bool is_known(const ir::Builder& builder, const Extent& condition);
Extent smaller(const ir::Builder& builder, const Extent& a, const Extent& b);
Extent larger(const ir::Builder& builder, const Extent& a, const Extent& b);
// A position on an axis of this length, where a negative one counts from the end.
Extent from_front(const ir::Builder& builder, const Extent& position, const Extent& length);

}  // namespace ringlet::onnx
