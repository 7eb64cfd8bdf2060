// `ringlet bench`: measures load time, the first run, steady runs and peak memory.
#include <algorithm>
#include <fstream>

#include "cli/in_python.hpp"
#include "cli/report.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::cli {
namespace {

// Without --runs: enough for a median however slow the model, and too few to show in its memory.
constexpr size_t min_runs = 5;
constexpr size_t max_runs = 100'000;

// getrusage() would also count the process that this one replaced.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

Status bench(const Arguments& arguments) {
  if (!arguments.python_flags.empty()) return bench_clients(arguments);
  Terminal terminal;
  const Stopwatch watch;
  const Model model = load(arguments.model, arguments.options, terminal);
  const double loading = watch.seconds();

  Workload workload(model, arguments.settings, terminal);
  const double first = workload.run({});
  std::vector<double> times = time_runs(workload, arguments.settings, min_runs, max_runs, terminal);
  std::ranges::sort(times);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  const double p99 = times[(times.size() * 99 - 1) / 100];
  const int64_t peak = peak_resident_bytes();
  const int64_t late = model.late_compilations();

  if (arguments.json) {
    print_json(Json::object({{"target", arguments.options.target},
                             {"threads", model.threads()},
                             {"load_ms", loading * 1e3},
                             {"prompt_ms", workload.prompt_seconds() * 1e3},
                             {"first_run_ms", first * 1e3},
                             {"runs", times.size()},
                             {"min_ms", times.front() * 1e3},
                             {"median_ms", median * 1e3},
                             {"p99_ms", p99 * 1e3},
                             {"peak_memory_bytes", peak},
                             {"late_compilations", late}}));
    return Status::success;
  }
  std::vector<std::vector<std::string>> rows{
      {"target", workload.conditions()},
      {"load", describe_seconds(loading)},
      {"first run", describe_seconds(first)},
      {counted(times.size(), "run"),
       fmt::format("min {}, median {}, p99 {}", describe_seconds(times.front()),
                   describe_seconds(median), describe_seconds(p99))},
      {"peak memory", fmt::format("{:.1f} MB", static_cast<double>(peak) / 1e6)}};
  if (const std::optional<int> depth = arguments.settings.depth) {
    const double prompt = workload.prompt_seconds();
    rows.push_back(
        {"tokens a second",
         fmt::format("{}{:.1f} in generating",
                     prompt > 0 ? fmt::format("{:.0f} in the prompt, ", *depth / prompt) : "",
                     1 / median)});
  }
  if (late > 0) rows.push_back({"late compilations", std::to_string(late)});
  print_table(rows);
  return Status::success;
}

}  // namespace ringlet::cli
