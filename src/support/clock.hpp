// A clock for code that reads it on every run.
#pragma once

#include <ctime>

namespace ringlet {

// It is several times quicker to read than steady_clock, and behind by at most a few milliseconds.
inline double coarse_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace ringlet
