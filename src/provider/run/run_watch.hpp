// Ends a session's run once its timeout has passed, or the application has terminated it.
//
// The host looks only between nodes, and a fused node may be the whole model.
#pragma once

#include <memory>

#include "provider/host/probe.hpp"
#include "support/run_control.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::provider {

class RunWatch {
 public:
  explicit RunWatch(double timeout) : timeout_(timeout) {}

  // The host calls these on the thread that runs the nodes, unless its execution mode is parallel.
  void begin_run(const OrtRunOptions* options);
  void end_run();

  // For one call of a fused node. Both this and the control's poll throw if the run is to end.
  RunControl control();

 private:
  void poll();
  void check_time() const;
  std::shared_ptr<const Probe> probe();

  double timeout_;
  ForkSafeMutex mutex_;
  std::shared_ptr<const Probe> probe_;  // Made by the first long run.
  int64_t probe_uses_ = 0;
};

}  // namespace ringlet::provider
