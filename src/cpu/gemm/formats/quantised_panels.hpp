// The layout of weights that are quantised in blocks, which two formats multiply.
//
// The header is a codebook of sixteen floats. A panel is a list of blocks, and a block has a row of
// scales, perhaps a row of zero points, and then rows of 32-bit words. A word holds its column's
// values for consecutive rows of the matrix, the first in its lowest bits, so that each lane of a
// vector keeps to one column and unpacking moves nothing between lanes.
#pragma once

#include "cpu/gemm/panels.hpp"

namespace ringlet::cpu {

// A weight is (codebook[value] - zero point) * scale. A zero point that every block shares is
// folded into the codebook. Values have 4 bits, or 8 if they are linear.
struct QuantisedPanels : Panels {
  static constexpr int64_t codebook_size = 16;
  static constexpr int64_t max_values_per_word = 8;  // A block is a multiple of this.
  // How far ahead a kernel fetches the panels that it reads once, in bytes. From huge pages, two
  // Zen 5 cores read 36 GB/s with no lead, 42 with 1 KB, and 52 or 53 with 4 to 8 KB.
  static constexpr int64_t streaming_lead = 6144;

  // Positions and sizes are in words, which are as large as floats.
  int64_t values_per_word() const { return bits == 4 ? 8 : 4; }
  int64_t scale_words() const { return scale_type == DType::f32 ? width : width / 2; }
  int64_t header_words() const { return (has_zero_points ? 2 : 1) * scale_words(); }
  int64_t block_words() const { return header_words() + block * bits / 32 * width; }
  int64_t blocks() const { return divide_up(rows, block); }
};

}  // namespace ringlet::cpu
