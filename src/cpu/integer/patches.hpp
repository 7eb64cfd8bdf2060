// The rows of a convolution seen as a matrix product: what each window reads, side by side.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/primitives.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu::integer {

class Patches {
 public:
  static constexpr int most_axes = 8;

  // The call's first operand is dense, and its scalars are the window's `before`.
  Patches(const ir::Conv& conv, const runtime::Call& call);

  // The patch at an output position, counted through all images. It is in `spare` unless it lies
  // in one piece in the image. Outside the image there are zeros.
  const uint8_t* patch(const uint8_t* image, int64_t position, int64_t group, uint8_t* spare) const;
  // Whether the patches, one after another, are the images as they lie.
  bool are_pixels() const;

 private:
  struct Axis {
    int64_t outputs, pixels, taps, stride, dilation, before;
    int64_t step;  // From pixel to pixel, in bytes.
  };

  uint8_t* copy_taps(size_t axis, const int64_t* origins, const uint8_t* from, uint8_t* to) const;

  std::vector<Axis> axes_;
  Dims bytes_from_;  // The length of the part of a patch that spans this axis and the later ones.
  int64_t image_step_;
  int64_t channels_;  // Of one group.
};

}  // namespace ringlet::cpu::integer
