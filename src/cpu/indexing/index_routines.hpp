// The inner loops of the kernels that check, list or choose positions.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "support/dtype.hpp"

namespace ringlet::cpu {

// Evenly spaced indices, of i32 or i64, into one axis.
struct IndexRun {
  const std::byte* data;
  DType dtype;
  int64_t step;    // In elements.
  int64_t extent;  // Of the axis.
  int64_t stride;
};

using BoxSides = std::array<float, 4>;  // The low side on each axis, and then the high ones.

struct IndexRoutines {
  // Sets out[i] to base + offsets[i] + the stride times position i. `out` may be `offsets`. Throws
  // if an index is out of range.
  void (*add_offsets)(const IndexRun& indices, int64_t count, int64_t base, const int64_t* offsets,
                      int64_t* out);

  int64_t (*count_true)(const uint8_t* mask, int64_t count);
  // Each lists the positions that pass, and says how many there are. `out` has room for all.
  int64_t (*list_true)(const uint8_t* mask, int64_t begin, int64_t end, int64_t* out);
  int64_t (*list_above)(const float* x, int64_t count, float threshold, int32_t* out);

  // Whether its intersection over union with any of the boxes is above the limit. They have a row
  // for each side, `pitch` apart.
  bool (*is_hidden)(const BoxSides& box, const float* boxes, int64_t pitch, int64_t count,
                    float limit);

  // Keys that are ordered as the numbers are, with NaN highest, and then with the earlier higher.
  // The low 32 bits of a key are the complement of its position.
  void (*rank)(const float* x, int64_t count, int64_t* keys);
  // Raises each of the dense rows of `out` to a row of `keys`, which lie `step` apart.
  void (*keep_larger)(const int64_t* keys, int64_t step, int64_t rows, int64_t width, int64_t* out);
};

// For the current instruction set.
const IndexRoutines& index_routines();

// A negative index counts from the end. Throws if it is out of range.
int64_t checked_position(int64_t index, int64_t extent);

}  // namespace ringlet::cpu
