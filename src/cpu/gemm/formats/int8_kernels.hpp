// The inner loops of an 8-bit GEMM.
//
// They multiply a' by signed b', where a' has the sign that the processor takes on the left. With
// a = a' + alpha and b = b' + beta, where each shift is 0 or ±128 according to the operand's type,
//
//   sum(a * b) = sum(a' * b') + beta * sum(a') + alpha * sum(b)
//
// so each sum starts from a term of its row and a term of its column. Nothing saturates.
#pragma once

#include "cpu/gemm/panels.hpp"
#include "cpu/isa.hpp"

namespace ringlet::cpu {

constexpr int64_t word_bytes = 4;
constexpr DType left_byte_type = left_bytes_are_signed ? DType::i8 : DType::u8;

// One lane multiplies a group of neighbouring depths at a time: four bytes where that is exact, and
// otherwise two 16-bit numbers. A row of a' is one word for each group, and then its term if the
// weights are u8. A panel of b' is an i32 term for each column, and then
// [group][column][depth within the group] bytes. Kernels for small weights add a byte for each
// group: see mark().
struct Int8Kernels {
  int64_t group;
  int64_t lanes;
  int64_t width;  // Of a panel.

  int64_t (*panel_bytes)(int64_t groups);
  // Completes a panel whose groups are packed. Where the kernels add two groups' products in 16
  // bits, this marks the few places where the weights are too large for that.
  void (*mark)(std::byte* panel, int64_t groups);
  // Makes each column's term the sum of its b'.
  void (*sum_columns)(std::byte* panel, int64_t groups);
  // Writes whole vectors of sums. If there are several taps, each is whole groups.
  void (*multiply)(const Tile& tile);
  // GEMV: the same for one row and one tap. Writes whole panels.
  void (*multiply_row)(const Tile& tile);
  // Writes `depth` bytes, each xored with `flip`, pads the last group with zeros, and returns the
  // sum of what it wrote.
  int32_t (*prepare_row)(const uint8_t* from, int64_t depth, uint8_t flip, std::byte* to);
  // Packs one group of a panel from `group` rows of `width` bytes, each xored with `flip`.
  void (*interleave)(const uint8_t* const* rows, int64_t column, uint8_t flip, uint8_t* to);
};

// Two products of 255 and a b' of at most this size add up within 16 bits. Quantisers give such
// weights when asked for a reduced range.
constexpr int largest_small_weight = 64;

// For the current instruction set.
const Int8Kernels& int8_kernels(bool has_small_weights);

// The same for a depthwise convolution, whose column c multiplies channel c of each tap. A group is
// of neighbouring taps, and a panel is a vector of bytes wide.
struct DepthwiseKernels {
  int64_t width;
  int64_t (*panel_bytes)(int64_t taps);
  void (*pack_panel)(const Matrices& from, int64_t column, DType left, std::byte* to);
  void (*multiply)(const Tile& tile);  // Writes whole panels.
};

const DepthwiseKernels& depthwise_kernels(DType left, DType weights);

}  // namespace ringlet::cpu
