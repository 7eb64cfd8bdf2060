// How each kind of product sees its second operand as matrices.
#pragma once

#include <optional>

#include "cpu/products/panels.hpp"
#include "ir/graph.hpp"

namespace ringlet::cpu {

// The `packed` format whose data are Panels. Its parameter is the microkernels' panel width.
constexpr std::string_view panels_format = "panels";

// The storage type of a node's second operand, if that is packed.
std::optional<DType> packed_storage(const ir::Node& node);

// Whether a convolution with weights of this shape gives each channel a filter of its own.
bool is_depthwise(const ir::Conv& conv, DimsView weights);

// Whether these weights of a product would be packed in 16 bits, if they had no more.
bool may_be_narrow(const ir::Node& node, const Tensor& weights);

// A transposed convolution's taps along one axis that reach the outputs whose position, before
// cropping, leaves this remainder when divided by the stride.
Dims taps_of_phase(int64_t taps, int64_t stride, int64_t dilation, int64_t remainder);

// One matrix for each batch index or group. A transposed convolution's rows come phase by phase,
// in row-major order of the remainders.
Matrices matrices_of(const ir::Op& op, DimsView shape, DimsView strides);

}  // namespace ringlet::cpu
