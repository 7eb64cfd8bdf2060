// Checks and times a step's variants in the middle of a run, without touching the run's values.
//
// A variant is compared with the default twice. The run's own operands show a loss of precision.
// But they may be all zeros, as in a warm-up, so seeded noise takes their place the second time.
#pragma once

#include <array>
#include <vector>

#include "runtime/kernel.hpp"
#include "runtime/queue.hpp"

namespace ringlet::gpu {

class Testbed {
 public:
  // `takes_noise` says which operands may have any values. An element may be off by `tolerance`
  // times its own size plus that of a typical one.
  Testbed(const runtime::Call& call, const std::vector<bool>& takes_noise, double tolerance);

  // Each takes a kernel that is prepared for the call, and throws if that fails on the device.
  void expect_as(runtime::KernelState& kernel);
  bool is_right(runtime::KernelState& kernel);
  // For one run. It is measured only roughly if it is far above `to_beat`.
  double seconds(runtime::KernelState& kernel, double to_beat);

 private:
  using Memory = std::vector<std::byte>;

  // Room on the device for a view, with its strides and its alignment, and a margin on each side.
  struct Area {
    Area(runtime::Queue& queue, runtime::View& moved);
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  void run(runtime::KernelState& kernel, std::vector<runtime::View>& operands, int64_t times);
  std::vector<Memory> results_of(runtime::KernelState& kernel,
                                 std::vector<runtime::View>& operands);

  runtime::Call call_;
  runtime::Queue& queue_;
  double tolerance_;
  std::array<std::vector<runtime::View>, 2> operands_;  // The run's, and those with noise.
  std::array<std::vector<Memory>, 2> expected_;
  std::vector<runtime::View> results_;
  std::vector<Area> noise_areas_, result_areas_;
};

}  // namespace ringlet::gpu
