// How a caller steers a run: stops it, watches it, and says where its outputs go.
#pragma once

#include <atomic>
#include <functional>

#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet {

class Noise;
namespace runtime {
class Feedback;
class Observer;
struct PendingRun;
}  // namespace runtime

struct RunControl {
  // Set from any thread to end the run at its next loop iteration, or soon between steps.
  const std::atomic<bool>* cancel = nullptr;
  // Asked on the running thread every few hundred loop iterations, and every 20 ms. True ends the
  // run.
  std::function<bool()> interrupted;
  double timeout = 0;  // In seconds. Unless it is zero, it stands in for the model's.

  // Gives dense, aligned memory for an output, or null to leave that to the runtime. It is on the
  // device, if there is one and `outputs_on_device` is set. It must overlap no input and no other
  // output. This is called on the running thread, once for each output that is a tensor of numbers,
  // as soon as its shape is known, and again if the run starts over. It may throw.
  std::function<std::byte*(size_t output, DType dtype, DimsView shape)> place_output;
  // Goes with `place_output`. Says whether the caller wants an output in exactly the memory of the
  // input at `data`, which no other input shares. If so the run updates that KV cache in place,
  // even if it fails later.
  std::function<bool(size_t output, DType dtype, DimsView shape, const std::byte* data)>
      is_bound_over;
  bool outputs_on_device = false;  // Leaves there the outputs that a device computed.
  // Orders the run on a device stream of the caller's, and lets it return before it has finished.
  runtime::PendingRun* pending = nullptr;

  runtime::Observer* observer = nullptr;
  runtime::Feedback* feedback = nullptr;  // Set by a stream.
  Noise* noise = nullptr;  // Set by the compiler, for a function that has random nodes.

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
