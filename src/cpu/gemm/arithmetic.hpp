// Dividing work into pieces.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ringlet::cpu {

constexpr int64_t float_bytes = sizeof(float);
constexpr int64_t narrow_bytes = 2;  // Of f16 and bf16.
constexpr int64_t line_bytes = 64;

// A core fetches from memory fastest when it reads this many long runs side by side, and leaves
// prefetching to the hardware. Two Zen 3 cores reach 37 GB/s so, 27 with one run each, and 22 if
// they prefetch that one themselves.
constexpr int memory_streams = 4;

int64_t cache_bytes();  // Of one core's L2.

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return divide_up(count, size) * size; }
constexpr int64_t whole_lines(int64_t bytes) { return round_up(bytes, line_bytes); }

// The size of the most nearly equal pieces that are no larger than `most`. At least 1.
constexpr int64_t even_size(int64_t count, int64_t most) {
  return count <= most ? std::max<int64_t>(count, 1) : divide_up(count, divide_up(count, most));
}

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// One of `parts` nearly equal parts of `count`, which is cut only at multiples of `unit`.
constexpr Interval part_of(int64_t count, int64_t parts, int64_t index, int64_t unit = 1) {
  if (parts == 1) return {0, count};
  const int64_t units = divide_up(count, unit);
  return {units * index / parts * unit, std::min(count, units * (index + 1) / parts * unit)};
}

}  // namespace ringlet::cpu
