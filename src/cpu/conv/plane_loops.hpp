// The inner loops of the kernel that works on planes, compiled for each instruction set.
#pragma once

#include <cstdint>
#include <span>

namespace ringlet::cpu {

// The loops over runs may read and write up to this many elements beyond their ends.
constexpr int64_t run_overshoot = 128;

// One product of a sum: where its run of pixels starts, and where its weight is.
struct Term {
  int64_t pixels;
  int64_t weight;
};

// For each of the filters, a run of sums.
struct RunProduct {
  const float* pixels;
  std::span<const Term> terms;
  int64_t count;
  const float* weights;
  int64_t filters;
  int64_t filter_step;
  float* sums;
  int64_t sums_step;  // From filter to filter.
};

// Steps are in elements.
struct LineCopy {
  const float* from;
  int64_t from_line;
  int64_t from_step;
  float* to;  // Its lines are contiguous.
  int64_t to_line;
  int64_t lines;
  int64_t count;
};

using RunPool = void (*)(const float* pixels, std::span<const Term> terms, int64_t count,
                         float* to);

struct PlaneLoops {
  void (*copy_lines)(const LineCopy& copy);  // Touches nothing beyond the lines.
  void (*fill)(float* to, int64_t count, float value);
  void (*convolve)(const RunProduct& product);
  RunPool sum, maximum;  // Of at least one term.
  void (*interleave_two)(const float* even, const float* odd, int64_t count, float* to);
};

const PlaneLoops& plane_loops();

}  // namespace ringlet::cpu
