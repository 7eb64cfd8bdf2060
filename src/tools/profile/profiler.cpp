#include "tools/profile/profiler.hpp"

#include <algorithm>

#include "tools/describe.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::tools {
namespace {

// Without `runs`: enough for a median, and few enough to keep each step's time in each.
constexpr size_t min_profiled_runs = 3;
constexpr size_t max_profiled_runs = 201;

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

struct Timings {
  std::vector<double> runs;
  std::vector<std::vector<double>> steps;  // For each step, its time in each run.
};

// Plain and watched runs alternate, so that both meet the same conditions.
Timings take_timings(Workload& workload, const runtime::WorkCounter& counts,
                     const Settings& settings, Console& console) {
  Timings timings;
  timings.steps.resize(counts.steps().size());
  runtime::StepTimer timer(counts);
  timings.runs = time_runs(workload, settings, min_profiled_runs, max_profiled_runs, console, [&] {
    workload.run({.interrupted = console.control.interrupted, .observer = &timer});
    const std::vector<double> seconds = timer.take_seconds();
    for (size_t i = 0; i < seconds.size(); ++i) timings.steps[i].push_back(seconds[i]);
  });
  return timings;
}

Profile profile_of(const runtime::WorkCounter& counts, const Timings& timings) {
  Profile profile{.runs = timings.runs.size(),
                  .run_seconds = median_of(timings.runs),
                  .weight_bytes = counts.weight_bytes(),
                  .input_bytes = counts.input_bytes()};
  for (size_t index = 0; index < counts.steps().size(); ++index) {
    const runtime::StepCount& count = counts.steps()[index];
    if (count.calls == 0) continue;
    profile.steps.push_back({index, &counts.plan()->steps[index], count.calls, count.shapes,
                             Cost{median_of(timings.steps[index]), count.work}, count.iterations});
  }
  roll_up(profile);
  return profile;
}

std::optional<gpu::Traffic> traffic_of(Workload& workload, Console& console) {
  if (workload.model().options().target == "cpu") return {};
  gpu::traffic_of_this_thread() = {};
  workload.run({.interrupted = console.control.interrupted});
  return gpu::traffic_of_this_thread();
}

Model with_steps(const Model& model, const Settings& settings) {
  if (settings.estimate && model.options().target != "cpu") {
    throw UsageError("estimate is of the CPU's threads, so it needs the target cpu");
  }
  if (model.options().target == "reference") {
    throw UsageError("the reference target has no steps to profile: choose another --target");
  }
  return model;
}

}  // namespace

Profiler::Profiler(const Model& model, const Settings& settings, Console& console)
    : workload_(with_steps(model, settings), settings, console),
      files_read_(files_named(model.options(), settings.given)) {
  files_read_.insert(files_read_.end(), model.files().begin(), model.files().end());
  // The run that counts also prepares the kernels for those that are timed.
  workload_.run({.interrupted = console.control.interrupted, .observer = &counts_});
  const std::optional<gpu::Traffic> traffic = traffic_of(workload_, console);
  profile_ = profile_of(counts_, take_timings(workload_, counts_, settings, console));
  profile_.traffic = traffic;
  console.print(conditions());
  const size_t max_rows = settings.top == 0 ? SIZE_MAX : settings.top;
  print_profile(profile_, max_rows, console);
  if (settings.estimate) {
    estimate_.emplace(profile_, workload_, *settings.estimate, console).print(max_rows, console);
  }
}

std::string Profiler::conditions() const {
  return fmt::format("{}, medians of {}", workload_.conditions(), counted(profile_.runs, "run"));
}

Json Profiler::json() const {
  const Model& model = workload_.model();
  Json report = Json::object({{"target", model.options().target}, {"threads", model.threads()}});
  add_to_json(profile_, report);
  report.set("estimate", estimate_ ? estimate_->json() : Json());
  return report;
}

void Profiler::write_page(const std::string& path, std::string_view title) const {
  require_spared(files_read_, path);
  write_file(path, profile_page(profile_, printable(title), conditions()));
}

void Profiler::write_trace(const std::string& path, Console& console) const {
  require_spared(files_read_, path);
  Workload own = workload_;
  own.restart();
  write_file(path, trace_run(own, counts_, console));
}

}  // namespace ringlet::tools
