// A copy of an image that has few channels, dense and with its lines padded. In it, all the taps of
// a window along a line are one contiguous run, which is long enough to keep a microkernel busy.
#pragma once

#include "runtime/kernel.hpp"

namespace ringlet::cpu {

class StagedImage {
 public:
  // Each line of the copy has `width` pixels, and starts `before` pixels ahead of the image's.
  StagedImage(const runtime::View& image, int64_t before, int64_t width);

  const Dims& shape() const { return shape_; }
  int64_t bytes() const;
  void copy(const runtime::View& image, float* to, ThreadPool& threads) const;

 private:
  void copy_line(const runtime::View& image, int64_t line, float* to) const;

  Dims shape_;
  int64_t before_;
};

}  // namespace ringlet::cpu
