// What a run would take on some number of threads, whatever the cores of this machine.
#pragma once

#include <vector>

#include "tools/profile/profile.hpp"

namespace ringlet::tools {

class Estimate {
 public:
  // Runs the workload a few times. It lasts no longer than the profile, which is of the same.
  Estimate(const Profile& profile, Workload workload, int threads, Console& console);

  void print(size_t max_rows, Console& console) const;
  Json json() const;

 private:
  struct Row {
    const ProfiledStep* step;
    double seconds_alone;
    runtime::StepEstimate shared;
  };

  int threads_;
  std::vector<Row> rows_;  // The slowest first.
  double seconds_alone_ = 0, seconds_ = 0;
};

}  // namespace ringlet::tools
