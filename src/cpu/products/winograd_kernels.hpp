// The transforms and the inner loop of Winograd's convolution, compiled for each instruction set.
//
// A patch of pixels and a filter each become "points". Summed over channels, the products of their
// points transform back into several results, with fewer multiplications than the direct sum:
//
//   square   6x6 pixels, 3x3 taps, 4x4 results        36 instead of 144
//   line     8 pixels, r taps, 9 - r results          8 instead of 14 to 20
#pragma once

#include "cpu/products/microkernels.hpp"

namespace ringlet::cpu {

constexpr int filter_side = 3;
constexpr int result_side = 4;
constexpr int patch_side = result_side + filter_side - 1;
constexpr int square_points = patch_side * patch_side;
constexpr int line_points = 8;
constexpr int most_line_taps = 5;
// Transformed patches are laid out in blocks of this many channels: a cache line.
constexpr int64_t block_channels = 16;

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
};

// Part of the packed filters: a strip's width of columns, in `count` rows of each tap.
struct FilterRows {
  const std::byte* data;
  DType storage;
  int64_t tap_step;  // In elements.
  int64_t count;
  int taps;  // Of a line's r, those that are not zero.
};

// `side` is a filter's taps along a transformed axis.
struct Transforms {
  // Reads `channels` of each pixel, from `first` on. Pads the last block with zeros.
  void (*patch)(const float* const* pixels, const Footprint& results, int64_t first,
                int64_t channels, PointMatrices to, int64_t block_step);
  // Gives each point [row][strip_width], and fetches the rows that follow.
  void (*filters)(const FilterRows& filters, int side, PointMatrices to);
  // Finishes the results, given [point][strip_width].
  void (*sums)(const float* sums, int side, const Tile& tile, const Footprint& results);
};

// For one point of a group of patches: sums (+)= patches * filters
struct PointProduct {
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
  void (*const* multiply)(const PointProduct& product);  // For one patch, for two, and so on.
};

const WinogradKernels& winograd_kernels();

}  // namespace ringlet::cpu
