// `ringlet profile`: measures where a run's time goes.
#include "cli/profile.hpp"

#include <algorithm>

#include "cli/inputs.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"

namespace ringlet::cli {
namespace {

// Without --runs: enough for a median, and few enough to keep each step's time in each.
constexpr size_t fewest_profiled_runs = 3;
constexpr size_t most_profiled_runs = 201;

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
Timings take_timings(const Model& model, std::span<const Datum> inputs,
                     const runtime::WorkCounter& counts, const Arguments& arguments) {
  const size_t fewest = arguments.runs.value_or(fewest_profiled_runs);
  const size_t most = arguments.runs.value_or(most_profiled_runs);
  Timings timings;
  timings.steps.resize(counts.steps().size());
  runtime::StepTimer timer(counts);
  const Progress progress("timing runs");
  const Stopwatch all;
  while (timings.runs.size() < fewest ||
         (timings.runs.size() < most && all.seconds() < arguments.seconds)) {
    const Stopwatch one;
    model.run(inputs);
    timings.runs.push_back(one.seconds());
    model.run(inputs, {.observer = &timer});
    const std::vector<double> seconds = timer.take_seconds();
    for (size_t i = 0; i < seconds.size(); ++i) timings.steps[i].push_back(seconds[i]);
    progress.advance(share_of_runs_done(timings.runs.size(), all, arguments));
  }
  return timings;
}

Profile profile_of(const runtime::WorkCounter& counts, const Timings& timings) {
  Profile profile{.runs = timings.runs.size(),
                  .run_seconds = median_of(timings.runs),
                  .weight_bytes = counts.weight_bytes()};
  for (size_t index = 0; index < counts.steps().size(); ++index) {
    const runtime::StepCount& count = counts.steps()[index];
    if (count.calls == 0) continue;
    profile.steps.push_back({index, &counts.plan()->steps[index], count.calls, count.shapes,
                             Cost{median_of(timings.steps[index]), count.work}});
  }
  roll_up(profile);
  return profile;
}

}  // namespace

Status profile(const Arguments& arguments) {
  if (arguments.target == "reference") {
    throw UsageError("the reference target has no steps to profile: choose another --target");
  }
  const Model model = load(arguments.model, options_of(arguments));
  std::vector<Datum> inputs = gather_inputs(model, arguments.input_flags);
  for (Datum& input : inputs) {
    for (Tensor& tensor : input.tensors) tensor = tensor.clone();
  }
  // The run that counts also prepares the kernels for those that are timed.
  runtime::WorkCounter counts;
  model.run(inputs, {.observer = &counts});
  const Profile measured = profile_of(counts, take_timings(model, inputs, counts, arguments));
  const std::string conditions =
      fmt::format("{}, {}, medians of {}", arguments.target, counted(model.threads(), "thread"),
                  counted(measured.runs, "run"));

  if (arguments.json) {
    Json report = Json::object({{"target", arguments.target}, {"threads", model.threads()}});
    add_to_json(measured, report);
    print_json(report);
  } else {
    print(conditions);
    print_profile(measured, arguments.top == 0 ? SIZE_MAX : arguments.top);
  }
  if (!arguments.page.empty()) {
    write_file(arguments.page, profile_page(measured, printable(arguments.model), conditions));
  }
  if (!arguments.trace.empty()) write_file(arguments.trace, trace_run(model, inputs, counts));
  return Status::success;
}

}  // namespace ringlet::cli
