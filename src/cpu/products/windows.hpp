// Finds the pixels that a convolution reads, so that the microkernel can read them in place.
#pragma once

#include <vector>

#include "support/tensor.hpp"

namespace ringlet::cpu {

class Windows {
 public:
  // Output position o, tap t reads pixel o * stride + shifts[t].
  struct Axis {
    int64_t outputs;
    int64_t stride;
    Dims shifts;
    int64_t pixels;
    int64_t pixel_step;  // In elements.
  };

  // The image's axis is one of these too. A pixel outside it is `depth` zeros.
  Windows(std::vector<Axis> axes, int64_t depth);

  int64_t taps() const { return std::ssize(tap_offsets_); }

  // Fills table[tap][tile_rows] for `rows` output positions, counted in row-major order.
  void point(const float* image, int64_t position, int rows, int64_t first_tap, int64_t taps,
             const float** table) const;

 private:
  void point_along_line(const float* image, int64_t position, int rows, int64_t first_tap,
                        int64_t taps, const float** table) const;

  std::vector<Axis> axes_;
  // For each tap: its distance from the window's origin in elements, and its shift on each axis.
  Dims tap_offsets_;
  Dims tap_shifts_;  // [axis][tap]
  std::vector<float> zeros_;
};

}  // namespace ringlet::cpu
