// The packed form of a quantised right-hand matrix, and the loops that read it.
//
// Sixteen float levels come first, and then each panel of columns, block by block. A block has a
// row of scales, perhaps a row of zeros, and then rows of 32-bit words. A word holds its column's
// codes for consecutive rows of the matrix, the first in its lowest bits, so that each lane of a
// vector keeps to one column and unpacking moves nothing between lanes.
#pragma once

#include <cstdint>
#include <string_view>

#include "cpu/products/arithmetic.hpp"
#include "cpu/products/microkernels.hpp"
#include "support/tensor.hpp"

namespace ringlet::cpu {

constexpr std::string_view code_panels_format = "code_panels";

// A weight is (level - zero) * scale. A zero that every block shares is folded into the levels.
struct CodePanels {
  static constexpr int64_t level_count = 16;
  static constexpr int64_t most_codes_per_word = 8;

  int64_t width = 0;  // The microkernels' panel width.
  int64_t depth = 0;  // Rows of the matrix.
  int64_t bits = 0;   // 4 or 8.
  int64_t block = 0;  // Rows that share a scale: a multiple of `most_codes_per_word`.
  bool has_zeros = false;
  bool is_linear = false;  // Code c stands for levels[0] + c, as every 8-bit code does.

  Dims parameters() const { return {width, depth, bits, block, has_zeros, is_linear}; }
  static CodePanels of(const Dims& p) { return {p[0], p[1], p[2], p[3], p[4] != 0, p[5] != 0}; }

  // Positions and sizes are in words, which are as large as floats.
  int64_t codes_per_word() const { return 32 / bits; }
  int64_t header_words() const { return (has_zeros ? 2 : 1) * width; }
  int64_t block_words() const { return header_words() + block / codes_per_word() * width; }
  int64_t blocks() const { return divide_up(depth, block); }
  int64_t panel_start(int64_t panel) const {
    return level_count + panel * blocks() * block_words();
  }

  // A few rows of `a` meet a block in stretches of at most this many rows, each summed on its own.
  int64_t stretch() const { return 8 * codes_per_word(); }
  // In floats: a staged row of `a`, padded to whole blocks, and then the sum of each stretch of it.
  int64_t staged_size() const { return blocks() * (block + divide_up(block, stretch())); }
};

// With more rows than this, it pays to unpack a panel to memory once for all of them.
constexpr int most_direct_rows = 4;

struct CodeKernels {
  // Prepares a row for `multiply`. False if its sums are not finite, so that it must not be used.
  bool (*stage)(const float* row, const CodePanels& format, float* to);
  // Multiplies the tile's rows, which are staged and follow each other, by whole panels. The tile's
  // `b` is the packed data, and its first column is that of the first panel.
  void (*multiply)(const Tile& tile, const CodePanels& format, Interval panels);
  // Writes some of a panel's rows as floats. They start, and are padded to end, at a whole word.
  void (*unpack)(const std::byte* packed, const CodePanels& format, int64_t panel, Interval rows,
                 float* to);
};

// Those of the current instruction set.
const CodeKernels& code_kernels();

}  // namespace ringlet::cpu
