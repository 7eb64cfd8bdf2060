// The transforms and the inner loop of Winograd's F(4x4, 3x3), compiled for each instruction set.
//
// A patch of 6x6 pixels and a 3x3 filter each become 36 "points". Summed over channels, the
// products of their points transform back into 4x4 results: 36 multiplications instead of 144.
#pragma once

#include "cpu/products/microkernels.hpp"

namespace ringlet::cpu {

constexpr int filter_side = 3;
constexpr int result_side = 4;
constexpr int patch_side = result_side + filter_side - 1;
constexpr int patch_points = patch_side * patch_side;
// Transformed patches are laid out in blocks of this many channels: a cache line.
constexpr int64_t block_channels = 16;

// One matrix for each point.
struct PointMatrices {
  float* data;
  int64_t point_step;
};

// Part of the packed filters: `channels` rows of each tap, and a strip's width of columns.
struct FilterBlock {
  const std::byte* data;
  DType storage;
  int64_t tap_step;  // In elements.
  int64_t channels;
};

struct WinogradKernels {
  int64_t strip_width;  // The output channels that are computed together.
  int group_patches;    // The patches that are.

  // Reads `channels` of the 36 pixels, from `first` on. Pads the last block with zeros.
  void (*transform_patch)(const float* const* pixels, int64_t first, int64_t channels,
                          PointMatrices to, int64_t block_step);
  // Gives the six points of one line, each [channel][strip_width] with rows of zeros up to a whole
  // block. All 36 at once would not stay in L1.
  void (*transform_filters)(const FilterBlock& filters, int line, PointMatrices to);
  // For one point of sums [patch][point][strip_width]:
  // sums (+)= group [block][patch][block_channels] * filters
  void (*multiply)(int patches, int64_t blocks, const float* group, const float* filters,
                   float* sums, bool accumulate);
  // Finishes `height` lines of `width` pixels. They start at row `top` of the tile, whose lines are
  // `line_rows` apart.
  void (*transform_sums)(const float* sums, const Tile& tile, int64_t top, int64_t line_rows,
                         int height, int width);
};

const WinogradKernels& winograd_kernels();

}  // namespace ringlet::cpu
