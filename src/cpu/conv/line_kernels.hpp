// The inner loops that compute a line of a convolution's results, compiled for each instruction
// set.
#pragma once

#include <span>

#include "cpu/gemm/microkernels.hpp"

namespace ringlet::cpu {

// Neighbouring results that are summed together. Most images' widths are multiples of it.
constexpr int depthwise_run = 7;
constexpr int few_channel_run = 12;

// Those that each filter reads.
struct Channels {
  int64_t count = 1;
  int64_t step = 1;
  // The filters that read the same ones, if there are several groups. It divides a vector's lanes,
  // is at least `count`, and then the step is 1.
  int64_t group_outputs = 0;
};

// A line of the image, and the filters' taps that slide along it.
struct FilterLine {
  int64_t pixels;  // The offset of its first, in elements.
  int64_t first_tap;
};

// Part of one line of results. Result o, tap t reads pixel first + o * stride + t * dilation.
struct ResultLine {
  const float* image;
  std::span<const FilterLine> lines;
  int64_t pixels;  // In a line. Those outside it are skipped.
  int64_t pixel_step;
  Channels channels;

  int64_t first;
  int64_t stride;
  int64_t dilation;
  int64_t taps;
  int64_t results;
};

// The tile has a row for each result, and its `b` is float32 panels with a row for each tap
// and each channel that a filter reads.
using LineKernel = void (*)(const ResultLine& line, const Tile& tile);

LineKernel line_kernel(const ResultLine& line);  // For lines like this one.

}  // namespace ringlet::cpu
