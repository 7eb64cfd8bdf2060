// How a caller stops a run.
#pragma once

#include <atomic>
#include <functional>

#include "support/error.hpp"

namespace ringlet {

struct RunControl {
  // Set from any thread to end the run at its next loop iteration.
  const std::atomic<bool>* cancel = nullptr;
  // Asked on the running thread every few hundred loop iterations. True ends the run.
  std::function<bool()> interrupted;

  static constexpr int poll_period = 256;

  // Called once an iteration, with a count of all the iterations of this run so far.
  void poll(uint64_t iterations) const {
    if ((cancel != nullptr && cancel->load(std::memory_order_relaxed)) ||
        (iterations % poll_period == 0 && interrupted && interrupted())) {
      fail(ErrorKind::cancelled, "the run was cancelled");
    }
  }
};

}  // namespace ringlet
