// The two kernels that move the runtime's own data. As kernels, they can be part of a graph.
#pragma once

#include "gpu/launch.hpp"

namespace ringlet::gpu {

struct TransferKernels {
  const KernelSource* copy;   // Takes what a CopyLaunch gives.
  const KernelSource* store;  // (to; bytes, words, 0) writes a few bytes that arrive as arguments.
};
TransferKernels print_transfers(KernelRegistry& registry);
constexpr size_t stored_words = 8;

// A copy within the device, of units of 1, 2, 4, 8 or 16 bytes.
struct StridedCopy {
  struct Axis {
    int64_t extent = 1, to_step = 0, from_step = 0;  // Steps are in bytes.
  };
  static constexpr size_t max_axes = 4;

  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t unit = 1;
  std::array<Axis, max_axes> axes;  // From the innermost.
};

// Gathers copies that can run at the same time, as a layer's keys and values do, into one launch.
class CopyLaunch {
 public:
  static constexpr size_t max_copies = 4;

  bool empty() const { return count_ == 0; }
  // False if there is no room, or if the copy must come after one of those here.
  bool try_add(const StridedCopy& copy);

  struct Arguments {
    Grid grid{0, 1, 1};
    std::array<const std::byte*, 2 * max_copies> pointers{};
    std::array<int64_t, (3 + 3 * StridedCopy::max_axes) * max_copies + 1> numbers{};
  };
  Arguments take();

 private:
  std::array<StridedCopy, max_copies> copies_;
  size_t count_ = 0;
};

}  // namespace ringlet::gpu
