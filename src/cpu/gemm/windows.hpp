// Finds the pixels that a convolution reads, so that the microkernel can read them in place.
#pragma once

#include <vector>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/gemm/microkernels.hpp"
#include "support/tensor.hpp"

namespace ringlet::cpu {

class Windows {
 public:
  // Output position o, tap t reads pixel o * stride + shifts[t]. The shifts rise or fall.
  struct Axis {
    int64_t outputs;
    int64_t stride;
    Dims shifts;
    int64_t pixels;
    int64_t pixel_step;  // In elements.
  };

  // The first axis counts images. A pixel outside the image is `depth` zeros.
  Windows(std::vector<Axis> axes, int64_t depth, int64_t element_size);

  int64_t taps() const { return taps_; }

  // Walks through the output positions in row-major order, a tile at a time.
  class Cursor {
   public:
    // The table has room for `tile_rows` offsets for each of the taps.
    Cursor(const Windows& windows, const float* image, int64_t position, Interval taps,
           int64_t* table);

    // Points the tile's `a` at the next `tile.rows` windows.
    void aim_and_advance(Tile& tile);

   private:
    void enter_line();
    int64_t offset_of_zeros() const;
    void fill_table(int64_t* table, int64_t rows) const;

    const Windows& windows_;
    const Axis& along_;  // The last axis, on which a line runs.
    const float* image_;
    Interval taps_;
    int64_t* table_;

    int64_t line_;
    int64_t x_;
    int64_t line_origin_ = 0;  // In bytes.
    bool is_line_inside_ = false;
  };

 private:
  int64_t output_bytes(const Axis& axis) const {
    return axis.stride * axis.pixel_step * element_size_;
  }

  std::vector<Axis> axes_;
  int64_t element_size_;
  int64_t taps_ = 1;
  Dims tap_shifts_;  // [axis][tap]
  // [tap][tile_rows]: the bytes from the first window's origin, when all lie on one line.
  Dims offsets_;
  std::vector<float> zeros_;
};

}  // namespace ringlet::cpu
