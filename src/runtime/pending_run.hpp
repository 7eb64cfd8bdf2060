// A run that takes its turn on a device stream of the caller's, and may return before it is done.
#pragma once

#include "runtime/steps.hpp"

namespace ringlet::runtime {

struct PendingRun {
  void* device_stream = nullptr;
  // The run sets these, unless it has finished by the time that it returns.
  std::shared_ptr<Event> event;
  const LinkedProgram* plan = nullptr;

  void wait() const;  // Fails if an index on the device was bad, however often it is called.
};

}  // namespace ringlet::runtime
