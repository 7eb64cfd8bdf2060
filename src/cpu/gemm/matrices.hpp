// How a matmul, a conv and a conv_transpose each see their weights as matrices.
#pragma once

#include "cpu/gemm/panels.hpp"
#include "ir/graph.hpp"

namespace ringlet::cpu {

int64_t groups_of(const ir::Op& op);            // A matmul has one.
const ir::Window& window_of(const ir::Op& op);  // Of a pool or either convolution.

// Whether each vector of a float convolution's outputs holds whole groups, and reads only one
// vector of its inputs. The filters of all the groups are then the columns of one matrix.
bool has_groups_in_vectors(const ir::Op& op, DimsView weights);

// A transposed convolution's taps along one axis that reach the outputs whose position, before
// cropping, leaves this remainder when divided by the stride. The last comes first, so that the
// pixels that they read rise.
Dims taps_of_phase(int64_t taps, int64_t stride, int64_t dilation, int64_t remainder);

// One matrix for each batch index or group. A transposed convolution's rows come phase by phase,
// in row-major order of the remainders.
Matrices matrices_of(const ir::Op& op, DType dtype, DimsView shape, DimsView strides);
Matrices matrices_of(const ir::Op& op, const Tensor& weights);  // With their data.

}  // namespace ringlet::cpu
