// Prefetches the parts of captures and scan outputs that a slice will soon come to. Each is a few
// cache lines of a wide row, which the processor does not see as a stream.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "cpu/gemm/arithmetic.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

class Lookahead {
 public:
  void clear() { lines_.clear(); }

  // The offsets are the view's in the first two iterations, in bytes.
  void follow(const runtime::View& view, const std::byte* base, uintptr_t first, uintptr_t second) {
    const uintptr_t step = second - first;
    if (step == 0 || view.size() * size_of(view.dtype) > max_view_bytes) return;
    add(view, 0, reinterpret_cast<uintptr_t>(base) + first, step);
  }

  void advance() {
    for (Line& line : lines_) {
      // NOLINTNEXTLINE(*-no-int-to-ptr): it may lie outside the tensor, where no pointer can.
      __builtin_prefetch(reinterpret_cast<const void*>(line.address));
      line.address += line.step;
    }
  }

 private:
  // An iteration of a narrow slice takes about as long as one line does to come from another core.
  static constexpr uintptr_t iterations_ahead = 4;
  static constexpr int64_t max_view_bytes = 2048;
  static constexpr size_t max_lines = 64;

  struct Line {
    uintptr_t address, step;
  };

  void add(const runtime::View& view, int axis, uintptr_t address, uintptr_t step) {
    if (axis == view.rank()) {
      const Line line{address + iterations_ahead * step, step};
      const auto is_same = [&](const Line& other) {
        return other.address / line_bytes == line.address / line_bytes && other.step == step;
      };
      if (std::ranges::none_of(lines_, is_same)) lines_.push_back(line);
      return;
    }
    const int64_t extent = view.shape[axis];
    const int64_t stride = extent > 1 ? view.strides[axis] * size_of(view.dtype) : 0;
    const int64_t skip = stride == 0 ? extent : std::max<int64_t>(line_bytes / std::abs(stride), 1);
    for (int64_t index = 0; index < extent && lines_.size() < max_lines; index += skip) {
      add(view, axis + 1, address + static_cast<uintptr_t>(index * stride), step);
    }
  }

  std::vector<Line> lines_;
};

}  // namespace ringlet::cpu
