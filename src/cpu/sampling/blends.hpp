// The inner loops of the f32 kernels that take weighted sums of picked elements.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "ir/primitives.hpp"

namespace ringlet::cpu {

// A resample's operands for one axis.
struct AxisTaps {
  const int64_t* positions = nullptr;
  const float* weights = nullptr;
  int64_t from = 1;  // The axis's extent before, and then after.
  int64_t to = 1;
  int64_t count = 0;  // For each result.
};

// The taps of a line of narrow pixels, laid out for vectors of results. Each vector has an entry
// for each tap: one start, and for each lane an offset from that and a weight.
struct LaneTaps {
  int64_t* starts;
  int32_t* offsets;
  float* weights;
  int64_t count;
  bool is_local;  // Two vectors at each start lie within the line, and hold all that it picks.
};

// Rows and their weights.
struct RowGroup {
  static constexpr int capacity = 4;
  std::array<const float*, capacity> rows;
  std::array<float, capacity> weights;
  int count = 0;
};

// The pixels around each of some points, and their weights.
struct Corners {
  static constexpr int64_t max_points = 64;
  static constexpr int64_t max_count = 64;  // For one point: enough for a cubic in three axes.
  alignas(64) std::array<std::array<int32_t, max_points>, max_count> pixels;
  alignas(64) std::array<std::array<float, max_points>, max_count> weights;
  int64_t points;
  int64_t count;
};

struct Sampler {
  ir::Interpolation filter;
  ir::Surround surround;
  ir::Ruler ruler;
};

struct BlendRoutines {
  int64_t lanes;

  // `out` may be one of the rows.
  void (*blend_rows)(const RowGroup& group, int64_t width, float* out);
  // Each resamples one line.
  void (*blend_pixels)(const float* line, const AxisTaps& taps, int64_t channels, float* out);
  void (*blend_lanes)(const float* line, const LaneTaps& taps, int64_t width, float* out);

  // Makes each corner into one for each neighbour on a further axis, whose pixels are `pitch`
  // apart. With no corners yet, it makes the first. There is a coordinate for each of max_points.
  void (*add_axis)(const Sampler& how, const float* coordinates, int32_t extent, int32_t pitch,
                   Corners& corners);
  // Gives the points of one channel.
  void (*sample_plane)(const float* plane, const Corners& corners, float* out);
  // Gives [points, channels] from pixels that lie `pitch` apart, with their channels together.
  void (*sample_pixels)(const float* image, int64_t pitch, int64_t channels, const Corners& corners,
                        float* out);
};

// For the current instruction set.
const BlendRoutines& blend_routines();

}  // namespace ringlet::cpu
