// Convolutions of stride 1 by Winograd's method: 3x3 ones with a quarter of the multiplications,
// and others with about half.
//
// Filters are transformed as they are needed, from the same panels that a Gemm reads. That takes
// about as long as fetching transformed ones, which are up to four times the size, and it costs
// neither memory nor load time. It also lets each image size choose its own method.
//
// Every result of a patch bears the rounding errors of the whole patch, which swamp it if its own
// window is far lighter: beside an outlier, in a mask's hole, or under taps of zero. Such a result
// comes out faint beside the others, or not finite. So each faint result has its products weighed,
// and if they are light, the patch's light windows are summed directly.
#pragma once

#include <optional>

#include "cpu/conv/winograd_tiles.hpp"
#include "cpu/gemm/output.hpp"
#include "cpu/gemm/panels.hpp"

namespace ringlet::cpu {

class Winograd {
 public:
  // Each tap has `channels` rows of the panels, from `first_row` on.
  struct Filters {
    Panels panels;
    int64_t first_row;
    int64_t channels;
  };

  // Gives nothing if the direct sum is about as quick. The first axis counts images.
  static std::optional<Winograd> plan(const std::vector<Windows::Axis>& axes,
                                      const Filters& filters, const std::vector<Indexing>& operands,
                                      int threads);

  // False if a filter has only short values, such as whole numbers, whose sums should be exact.
  bool suits(const std::byte* filters) const;

  int64_t scratch_bytes() const { return worker_bytes_ * threads_; }
  void run(const float* image, const std::byte* filters, const Output& output, std::byte* scratch,
           ThreadPool& threads) const;

 private:
  class Worker;

  // A band's sums then take a third of L2.
  static constexpr int64_t max_band_patches = 72;

  Winograd(WinogradTiles tiles, const Filters& filters, std::vector<Indexing> operands,
           int64_t images, bool joins_images, int threads);
  const std::byte* weight_at(const std::byte* filters, int64_t row, int64_t column) const;
  double cost_of(int64_t patches, int64_t columns) const;
  void choose_shares();
  void lay_out_scratch();

  const WinogradKernels* kernels_ = &winograd_kernels();
  WinogradTiles tiles_;
  Filters filters_;
  std::vector<Indexing> operands_;
  int threads_;
  std::vector<float> zeros_;

  // Blocks of channels are counted through all the layers, and multiplied a chunk at a time.
  int64_t blocks_of_layer_;
  int64_t blocks_;
  int64_t chunk_blocks_ = 0;

  // Patches are counted through a run of images, over which every operand's pixels are evenly
  // spaced.
  int64_t runs_;
  int64_t patches_of_run_;

  // A task takes one band of a run's patches, and one part of the columns.
  int64_t bands_ = 1;
  int64_t column_parts_ = 1;
  int64_t groups_ = 1;  // Of a band's patches.

  // A worker's scratch holds a band's patches, two chunks of filters, sums, each patch's largest
  // pixel, tile pointers, and the band's number. The offsets and the steps from point to point are
  // in floats.
  int64_t patches_step_ = 0;
  int64_t filters_step_ = 0;
  int64_t sums_step_ = 0;  // From patch to patch.
  int64_t filters_offset_ = 0;
  int64_t sums_offset_ = 0;
  int64_t largest_offset_ = 0;
  int64_t pointers_offset_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace ringlet::cpu
