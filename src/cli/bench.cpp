// `ringlet bench`: measures load time, the first run, steady runs and peak memory.
#include <algorithm>
#include <fstream>

#include "cli/inputs.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

// Without --runs: enough for a median however slow the model, and too few to show in its memory.
constexpr size_t fewest_runs = 5;
constexpr size_t most_runs = 100'000;

double time_run(const Model& model, std::span<const Datum> inputs) {
  const Stopwatch watch;
  model.run(inputs);
  return watch.seconds();
}

std::vector<double> time_runs(const Model& model, std::span<const Datum> inputs,
                              const Arguments& arguments) {
  const size_t fewest = arguments.runs.value_or(fewest_runs);
  const size_t most = arguments.runs.value_or(most_runs);
  std::vector<double> times;
  const Progress progress("timing runs");
  const Stopwatch watch;
  while (times.size() < fewest || (times.size() < most && watch.seconds() < arguments.seconds)) {
    times.push_back(time_run(model, inputs));
    progress.advance(share_of_runs_done(times.size(), watch, arguments));
  }
  return times;
}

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
  const Stopwatch watch;
  const Model model = load(arguments.model, options_of(arguments));
  const double loading = watch.seconds();

  std::vector<Datum> inputs = gather_inputs(model, arguments.input_flags);
  for (Datum& input : inputs) {
    // Otherwise every run would pay for how a file happens to be laid out.
    for (Tensor& tensor : input.tensors) tensor = tensor.clone();
  }
  const double first = time_run(model, inputs);
  std::vector<double> times = time_runs(model, inputs, arguments);
  std::ranges::sort(times);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  const double p99 = times[(times.size() * 99 - 1) / 100];
  const int64_t peak = peak_resident_bytes();
  const int64_t late = model.late_compilations();

  if (arguments.json) {
    print_json(Json::object({{"target", arguments.target},
                             {"threads", model.threads()},
                             {"load_ms", loading * 1e3},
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
      {"target", fmt::format("{}, {}", arguments.target, counted(model.threads(), "thread"))},
      {"load", describe_seconds(loading)},
      {"first run", describe_seconds(first)},
      {counted(times.size(), "run"),
       fmt::format("min {}, median {}, p99 {}", describe_seconds(times.front()),
                   describe_seconds(median), describe_seconds(p99))},
      {"peak memory", fmt::format("{:.1f} MB", static_cast<double>(peak) / 1e6)}};
  if (late > 0) rows.push_back({"late compilations", std::to_string(late)});
  print_table(rows);
  return Status::success;
}

}  // namespace ringlet::cli
