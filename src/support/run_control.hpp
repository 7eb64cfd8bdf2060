// How a caller steers a run: stops it, watches it, and says where its outputs go.
#pragma once

#include <atomic>
#include <functional>

#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet {

namespace runtime {
class Feedback;
class Observer;
}  // namespace runtime

struct RunControl {
  // Set from any thread to end the run at its next loop iteration.
  const std::atomic<bool>* cancel = nullptr;
  // Asked on the running thread every few hundred loop iterations. True ends the run.
  std::function<bool()> interrupted;

  // Gives dense, aligned host memory for an output, or null to leave that to the runtime. It must
  // overlap no input and no other output. This is called on the running thread, once for each
  // output that is a tensor of numbers, as soon as its shape is known. It may throw.
  std::function<std::byte*(size_t output, DType dtype, DimsView shape)> place_output;
  bool outputs_on_device = false;  // Leaves there the outputs that a device computed.

  runtime::Observer* observer = nullptr;
  runtime::Feedback* feedback = nullptr;  // Set by a stream.

  // Copies a finished output to where `place_output` wants it, if anywhere, and says if it did.
  bool deliver(size_t output, Datum& value) const;
  // For a part of the model that runs as a program of its own.
  RunControl for_part() const { return {cancel, interrupted}; }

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
