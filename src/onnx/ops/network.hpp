// The tables of the neural-network operators, and the few helpers that they share.
#pragma once

#include "onnx/op.hpp"

namespace ringlet::onnx {

std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> normalisation_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> product_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> softmax_operators();

// Nested, because every family of operators has helpers with everyday names.
namespace network {

// A float of fewer than 32 bits as f32, and anything else, even an omitted input, as it is.
Expr widened(const Expr& x);

// Each checks a requirement and returns `x`. `what` names it for the message, as in "the bias".
Expr with_rank(const Expr& x, int64_t rank, std::string_view what);
Expr with_shape(const Expr& x, const Shape& shape, std::string_view what);
Expr with_channels(const Expr& x);  // It is [batch, channels, ...].

// An attribute that counts something, and so is positive.
int64_t count_attribute(const Op& op, std::string_view name, std::optional<int64_t> fallback = {});

// Fails the run unless every element of the bool tensor holds.
void require_all(const Expr& condition, std::string_view message);

Shape spatial_shape(const Expr& x);  // All but the batch and the channels.
Dims spatial_axes(const Expr& x);
Dims axes_between(int64_t first, int64_t end);
Shape joined(Shape front, const Shape& back);

// A vector that broadcasts along one axis of a tensor of the given rank.
Expr along(const Expr& vector, int64_t axis, int64_t rank);
// The vector has one element for each channel of `x`.
Expr per_channel(const Expr& vector, const Expr& x, std::string_view what);
// Merges `axis` and all later axes into one.
Expr flattened_from(const Expr& x, int64_t axis);

inline Expr channels_last(const Expr& x) { return move_axis(x, 1, -1); }
inline Expr channels_first(const Expr& x) { return move_axis(x, -1, 1); }

}  // namespace network
}  // namespace ringlet::onnx
