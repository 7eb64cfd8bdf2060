#include "provider/run/run_watch.hpp"

#include <chrono>

namespace ringlet::provider {
namespace {

using RunClock = std::chrono::steady_clock;

// Feels immediate, and is thousands of times as long as a probe takes.
constexpr std::chrono::milliseconds probe_period{50};
// A probe keeps some kilobytes of profile from each use, so it is replaced now and then.
constexpr int64_t max_probe_uses = 200;

struct WatchedRun {
  const RunWatch* watch = nullptr;
  const OrtRunOptions* options = nullptr;
  RunClock::time_point began, probed;
};

thread_local WatchedRun watched_run;

}  // namespace

void RunWatch::begin_run(const OrtRunOptions* options) {
  const RunClock::time_point now = RunClock::now();
  watched_run = {this, options, now, now};
}

void RunWatch::end_run() { watched_run = {}; }

RunControl RunWatch::control() {
  if (watched_run.watch != this) return {};
  check_time();
  return {.interrupted = [this] {
    poll();
    return false;
  }};
}

// Each fused node has the same timeout of its own, but a run may call many.
void RunWatch::check_time() const {
  if (timeout_ > 0 &&
      RunClock::now() - watched_run.began > std::chrono::duration<double>(timeout_)) {
    fail(ErrorKind::run_error, "the run passed its timeout of {} s", timeout_);
  }
}

void RunWatch::poll() {
  check_time();
  const RunClock::time_point now = RunClock::now();
  if (watched_run.options == nullptr || now - watched_run.probed < probe_period) return;
  watched_run.probed = now;
  probe()->fail_if_terminated(*watched_run.options);
}

std::shared_ptr<const Probe> RunWatch::probe() {
  const std::scoped_lock lock(mutex_);
  if (probe_uses_++ % max_probe_uses == 0 || !probe_) probe_ = std::make_shared<Probe>();
  return probe_;
}

}  // namespace ringlet::provider
