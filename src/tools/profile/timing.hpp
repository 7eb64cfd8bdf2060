// Times a model's runs.
#pragma once

#include <chrono>

#include "tools/profile/workload.hpp"

namespace ringlet::tools {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Gives the seconds of each run. Unless the settings give `runs`, it goes on for their `seconds`,
// within these bounds. `between` follows each run, and is not timed.
std::vector<double> time_runs(
    Workload& workload, const Settings& settings, size_t min_runs, size_t max_runs,
    Console& console, const std::function<void()>& between = [] {});

}  // namespace ringlet::tools
