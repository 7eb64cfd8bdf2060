// The inner loops of 8-bit products.
//
// They multiply unsigned a' by signed b', which is what processors offer. With a = a' - alpha and
// b = b' + beta, where each shift is 0 or 128 according to the operand's type,
//
//   sum(a * b) = sum(a' * b') + beta * sum(a') - alpha * sum(b)
//
// so each sum starts from a term of its row and a term of its column. Nothing saturates.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ringlet::cpu::integer {

constexpr int64_t tile_rows = 6;

// One lane multiplies a group of neighbouring depths at a time: four bytes where that is exact, and
// otherwise two 16-bit numbers. A staged row of a' is one 32-bit word for each group. A panel of b'
// is an i32 term for each column, and then [group][column][depth within the group] bytes.
// Kernels for small weights add a byte for each two groups: see mark().
struct Tile {
  const int32_t* rows;  // Staged, `groups` words apart.
  const int32_t* row_terms;
  int64_t row_count;  // At most tile_rows.
  int64_t groups;
  const std::byte* panel;
  int32_t* sums;  // Whole rows of the panel are written.
  int64_t sums_row;
};

struct Microkernels {
  int64_t group;
  int64_t width;  // Of a panel.

  int64_t (*panel_bytes)(int64_t groups);
  // Completes a panel whose groups are packed. Where the kernels add two groups' products in 16
  // bits, this marks the few places where the weights are too large for that.
  void (*mark)(std::byte* panel, int64_t groups);
  void (*multiply)(const Tile& tile);
  // The same for one row, and for `count` panels that follow each other.
  void (*multiply_row)(const Tile& tile, int64_t count);
  // Stages `depth` bytes, each xored with `flip`, pads the last group with zeros, and returns the
  // sum of what it staged.
  int32_t (*stage)(const uint8_t* from, int64_t depth, uint8_t flip, int32_t* to);
  // Packs one group of a panel from `group` rows of `width` bytes, each xored with `flip`.
  void (*interleave)(const uint8_t* const* rows, int64_t column, uint8_t flip, uint8_t* to);
};

// Two products of 255 and a b' of at most this size add up within 16 bits. Quantisers give such
// weights when asked for a reduced range.
constexpr int largest_small_weight = 64;

// For the current instruction set.
const Microkernels& microkernels(bool has_small_weights);

}  // namespace ringlet::cpu::integer
