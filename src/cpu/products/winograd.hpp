// 3x3 convolutions of stride 1, with a quarter of the multiplications.
//
// Filters are transformed as they are needed, from the same panels that a Gemm reads. That takes
// about as long as fetching transformed ones, which are four times the size, and it costs neither
// memory nor load time. It also lets each image size choose its own method.
//
// Rounding errors are a few times those of the direct sum, and an infinity or a NaN in the image
// spoils each 4x4 square of results that it touches.
#pragma once

#include "cpu/products/output.hpp"
#include "cpu/products/panels.hpp"
#include "cpu/products/windows.hpp"
#include "cpu/products/winograd_kernels.hpp"

namespace ringlet::cpu {

class Winograd {
 public:
  // Whether it applies, and beats the direct sum. The axes are the image's, down and across.
  static bool suits(const std::vector<Windows::Axis>& axes, int64_t channels, int64_t columns,
                    const std::vector<Stream>& members);

  Winograd(std::vector<Windows::Axis> axes, const Panels& filters, std::vector<Stream> members,
           int threads);

  int64_t scratch_bytes() const { return worker_bytes_ * threads_; }
  void run(const float* image, const std::byte* filters, const Output& output, std::byte* scratch,
           ThreadPool& threads) const;

 private:
  class Worker;

  void choose_shares();

  const WinogradKernels* kernels_ = &winograd_kernels();
  std::vector<Windows::Axis> axes_;
  Panels filters_;
  std::vector<Stream> members_;
  int threads_;
  int64_t channels_;
  std::vector<float> zeros_;

  int64_t patches_across_;
  int64_t patches_of_image_;
  // Patches are counted through a run of images, over which every member's pixels are evenly
  // spaced.
  int64_t runs_ = 1;
  int64_t patches_of_run_;

  // A task takes one band of a run's patches, and one part of the columns.
  int64_t bands_ = 1;
  int64_t column_parts_ = 1;

  // A worker's scratch holds a band's patches, a chunk of filters, sums, a corner, and the band's
  // number. The steps are from point to point.
  int64_t chunk_channels_;
  int64_t patches_step_;
  int64_t filters_step_;
  int64_t sums_of_point_;
  int64_t worker_bytes_;
};

}  // namespace ringlet::cpu
