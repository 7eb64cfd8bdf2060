#include "tools/profile/timing.hpp"

namespace ringlet::tools {

std::vector<double> time_runs(Workload& workload, const Settings& settings, size_t min_runs,
                              size_t max_runs, Console& console,
                              const std::function<void()>& between) {
  if (settings.runs) min_runs = max_runs = *settings.runs;
  std::vector<double> times;
  const Progress progress(console, "timing runs");
  const Stopwatch all;
  while (times.size() < min_runs || (times.size() < max_runs && all.seconds() < settings.seconds)) {
    times.push_back(workload.run(console.control));
    between();
    const double share_of_time = settings.seconds > 0 ? all.seconds() / settings.seconds : 1;
    progress.advance(settings.runs ? static_cast<double>(times.size()) / *settings.runs
                                   : share_of_time);
  }
  return times;
}

}  // namespace ringlet::tools
