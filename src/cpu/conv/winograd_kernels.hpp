// The transforms and the inner loop of Winograd's convolution, compiled for each instruction set.
//
// A patch of pixels and a filter each go to the transform domain, where each of their points is one
// GEMM over the channels. The sums transform back into a Winograd tile of results, with fewer
// multiplications than the direct sum:
//
//   square   6x6 pixels, 3x3 taps, 4x4 results        36 instead of 144
//   line     8 pixels, r taps, 9 - r results          8 instead of 14 to 20
#pragma once

#include "cpu/gemm/microkernels.hpp"

namespace ringlet::cpu {

constexpr int filter_side = 3;
constexpr int result_side = 4;
constexpr int patch_side = result_side + filter_side - 1;
constexpr int square_points = patch_side * patch_side;
constexpr int line_points = 8;
constexpr int max_line_taps = 5;
// Transformed patches are laid out in blocks of this many channels: a cache line.
constexpr int64_t block_channels = 16;
constexpr int64_t widest_strip = 32;

using StripRow = std::array<float, widest_strip>;

// A square at the image's edge has fewer results along an axis, and needs only these of its points.
constexpr unsigned points_for(int results) {
  constexpr std::array<unsigned, result_side> masks{0b000111, 0b100111, 0b011111, 0b111111};
  return masks[results - 1];
}

// One matrix for each point.
struct PointMatrices {
  float* data;
  int64_t point_step;
};

// A patch's results: `height` runs of `width` rows of a tile. A line's runs have one each.
struct Footprint {
  int64_t row;
  int64_t gap;  // From run to run.
  int height;
  int width;

  int size() const { return height * width; }
  int64_t row_of(int result) const { return row + result / width * gap + result % width; }
};

// Part of the packed filters: a strip's width of columns, in `count` rows of each tap.
struct FilterRows {
  const std::byte* data;
  DType storage;
  int64_t tap_step;  // In elements.
  int64_t count;
  int taps;  // Of a line's r, those that are not zero.
};

// How large a patch and a strip of filters are, going by a few of their points.
struct Gauge {
  float largest_pixel;
  StripRow largest_weights;
  // A faint result is still accurate if the magnitudes of its products add up to this.
  StripRow needed;
};

// The direct sum of one result, as far as it has got.
struct WindowSum {
  StripRow sums;
  StripRow needed;  // Counts down by the magnitude of each product.
};

// `side` is a filter's taps along a transformed axis.
struct Transforms {
  // Reads `channels` of each pixel, from `first` on. Pads the last block with zeros. Returns
  // their `largest_pixel`.
  float (*patch)(const float* const* pixels, const Footprint& results, int64_t first,
                 int64_t channels, PointMatrices to, int64_t block_step);
  // Gives each point [row][strip_width], and fetches the rows that follow.
  void (*filters)(const FilterRows& filters, int side, PointMatrices to);
  // Finishes the results, given [point][strip_width]. Returns a bit for each that is faint beside
  // the patch, and sets what the gauge calls `needed`.
  uint32_t (*sums)(const float* sums, int side, const Tile& tile, const Footprint& results,
                   Gauge& gauge);
  int inner_point;  // One that every tap counts in.
};

// For one point of a group of patches: sums (+)= patches * filters
struct PointGemm {
  const float* patches;  // [block][patch][block_channels]
  int64_t block_step;
  int64_t blocks;
  const float* filters;  // [channel][strip_width]
  float* sums;           // [patch][strip_width]
  int64_t sums_step;
  bool accumulate;
};

struct WinogradKernels {
  int64_t strip_width;  // The output channels that are computed together.
  int group_patches;    // The most patches that are.
  Transforms square, line;
  void (*const* multiply)(const PointGemm& product);  // For one patch, for two, and so on.

  // Raises the `largest_weights` to those of one point, given [row][strip_width].
  void (*gauge_filters)(const float* point, int64_t rows, Gauge& gauge);
  // Adds a pixel's products with one tap. Stops, and returns true, once no column needs more.
  bool (*add_tap)(const float* pixel, const FilterRows& tap, WindowSum& window);
  void (*store_row)(const float* sums, const Tile& tile, int64_t row);
};

const WinogradKernels& winograd_kernels();

}  // namespace ringlet::cpu
