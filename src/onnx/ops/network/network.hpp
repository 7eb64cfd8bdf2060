// The tables of the neural-network operators, and the helpers that they share.
#pragma once

#include "onnx/import/op.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {

std::span<const Operator> alias_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> expert_operators();
std::span<const Operator> fused_attention_operators();
std::span<const Operator> fused_layer_operators();
std::span<const Operator> group_query_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> normalisation_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> product_operators();
std::span<const Operator> projecting_attention_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> softmax_operators();
std::span<const Operator> warping_operators();

// The results of another operator, in its newest form.
Exprs call_operator(const Op& caller, const std::string& name, Exprs inputs,
                    std::vector<Attribute> attributes = {}, std::string_view domain = {});
Attribute integer_attribute(std::string name, int64_t value);

// Checks. `what` names the operand in the message, as in "the bias". -----------------------------

Expr ranked_input(const Op& op, size_t index, int64_t rank, std::string_view what);
Expr with_channels(const Expr& x);  // Returns `x`, which must be [batch, channels, ...].
// An attribute that counts something, and so is positive.
int64_t count_attribute(const Op& op, std::string_view name, std::optional<int64_t> fallback = {});
// The size of each of `parts` equal parts of `whole`.
Extent equal_part(ir::Builder& builder, const Extent& whole, const Extent& parts,
                  std::string_view what);
// Fails the run unless every element of the bool tensor holds.
void require_all(const Expr& condition, std::string_view message);

// Shapes and views -------------------------------------------------------------------------------

Shape spatial_shape(const Expr& x);  // All but the batch and the channels.
Dims spatial_axes(const Expr& x);
Dims axes_between(int64_t first, int64_t end);
Shape joined(Shape front, const Shape& back);

// A vector that broadcasts along one axis of a tensor of the given rank.
Expr along(const Expr& vector, int64_t axis, int64_t rank);
// The same for a vector that must have one element for each channel of `x`.
Expr per_channel(const Expr& vector, const Expr& x, std::string_view what);
// Merges `axis` and all later axes into one.
Expr flattened_from(const Expr& x, int64_t axis);

inline Expr channels_last(const Expr& x) { return move_axis(x, 1, -1); }
inline Expr channels_first(const Expr& x) { return move_axis(x, -1, 1); }

}  // namespace ringlet::onnx
