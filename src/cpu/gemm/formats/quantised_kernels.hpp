// The microkernels that multiply float32 activations by quantised panels.
#pragma once

#include "cpu/gemm/formats/quantised_panels.hpp"

namespace ringlet::cpu {

// A prepared row of `a` is padded to whole blocks, and then has the sum of each stretch.
struct PreparedFloats {
  explicit PreparedFloats(const QuantisedPanels& layout)
      : stretch(8 * layout.values_per_word()),
        size(layout.blocks() * (layout.block + divide_up(layout.block, stretch))) {}

  int64_t stretch;  // A row meets a block in stretches of at most this, each summed on its own.
  int64_t size;     // In floats.
};

// With more rows than this, it pays to unpack a panel to memory once for all of them.
constexpr int max_direct_rows = 4;

struct QuantisedKernels {
  // False if the row's sums are not finite, so that it must not be used.
  bool (*prepare_row)(const float* row, const Panels& layout, float* to);
  // Multiplies up to `max_direct_rows` prepared rows by whole panels.
  void (*multiply)(const Tile& tile);
  // Takes one panel. Its rows start, and are padded to end, at a whole word.
  void (*unpack)(const Tile& tile, int64_t first_row, float* to);
};

// Those of the current instruction set.
const QuantisedKernels& quantised_kernels();

}  // namespace ringlet::cpu
