// The microkernels that round activations to bytes, and multiply quantised panels in integers.
#pragma once

#include "cpu/gemm/formats/quantised_panels.hpp"

namespace ringlet::cpu {

// What a block of a rounded row needs besides its codes, each of which stands for code * scale.
struct BlockTerms {
  float scale;    // NaN if an element is not finite.
  float sum;      // Of the codes, for zero points that vary.
  int32_t start;  // Of each sum of products. It takes the shared zero point off.
};

// A rounded row is a signed byte for each element of each block, and then each block's terms.
struct RoundedRow {
  explicit RoundedRow(const QuantisedPanels& layout)
      : terms_offset(whole_lines(layout.blocks() * layout.block) + line_bytes),
        bytes(whole_lines(terms_offset + layout.blocks() * int64_t{sizeof(BlockTerms)})) {}

  int64_t terms_offset;  // It leaves room for whole vectors to be written at the end of the codes.
  int64_t bytes;
};

struct QuantisedDotsKernels {
  int64_t width;      // Of a panel.
  int64_t pass_rows;  // The rows that meet a panel at once.

  void (*round_row)(const float* row, const Panels& layout, std::byte* to);
  // Takes any number of rounded rows. What a row gives does not depend on the others.
  void (*multiply)(const Tile& tile);
};

// Those of the current instruction set, for values of 4 or 8 bits.
const QuantisedDotsKernels& quantised_dots_kernels(int64_t bits);

}  // namespace ringlet::cpu
