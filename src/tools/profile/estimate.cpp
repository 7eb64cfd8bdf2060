#include "tools/profile/estimate.hpp"

#include <algorithm>

#include "tools/describe.hpp"

namespace ringlet::tools {
namespace {

// Each step's least time in a few runs, of which the first also prepares the kernels.
std::vector<runtime::StepEstimate> simulate(Workload& workload, int threads, Console& console) {
  constexpr int runs = 4;
  runtime::ThreadSimulator simulator(threads);
  std::vector<runtime::StepEstimate> least;
  for (int run = 0; run < runs; ++run) {
    workload.run({.interrupted = console.control.interrupted, .observer = &simulator});
    if (run == 0) least = simulator.steps();
    std::ranges::transform(least, simulator.steps(), least.begin(),
                           [](auto a, auto b) { return a.seconds < b.seconds ? a : b; });
  }
  workload.restart();
  return least;
}

double ratio_or(double otherwise, double a, double b) { return b > 0 ? a / b : otherwise; }

}  // namespace

Estimate::Estimate(const Profile& profile, Workload workload, int threads, Console& console)
    : threads_(threads) {
  workload.restart();
  const std::vector<runtime::StepEstimate> alone = simulate(workload, 1, console);
  const std::vector<runtime::StepEstimate> shared = simulate(workload, threads, console);
  for (const ProfiledStep& step : profile.steps) {
    rows_.push_back({&step, alone.at(step.index).seconds, shared.at(step.index)});
    seconds_alone_ += rows_.back().seconds_alone;
    seconds_ += rows_.back().shared.seconds;
  }
  std::ranges::stable_sort(rows_, std::greater(), [](auto& row) { return row.shared.seconds; });
}

void Estimate::print(size_t max_rows, Console& console) const {
  console.print(fmt::format(
      "\nBy its tasks and barriers, a run on {} would take {}: {:.1f} times as fast as on one.\n"
      "That leaves out the threads' contention for memory.",
      counted(threads_, "thread"), describe_seconds(seconds_),
      ratio_or(1, seconds_alone_, seconds_)));
  ProfileTable table{{"time", "share", "barriers", "tasks", "gain", "step"}};
  for (const auto& [step, alone, shared] : rows_) {
    if (table.rows.size() == max_rows) {
      table.rows.push_back(
          {"", "", "", "", "", fmt::format("and {} more", rows_.size() - max_rows)});
      break;
    }
    table.rows.push_back({describe_cost(shared.seconds),
                          fmt::format("{:.1f}%", 100 * ratio_or(0, shared.seconds, seconds_)),
                          std::to_string(shared.barriers), std::to_string(shared.tasks),
                          fmt::format("{:.1f}", ratio_or(1, alone, shared.seconds)),
                          describe_step(*step)});
  }
  print_table(table, console);
}

Json Estimate::json() const {
  Json steps = Json::array();
  for (const auto& [step, alone, shared] : rows_) {
    steps.push(Json::object({{"index", step->index},
                             {"ms", shared.seconds * 1e3},
                             {"one_thread_ms", alone * 1e3},
                             {"barriers", shared.barriers},
                             {"tasks", shared.tasks}}));
  }
  Json entry = Json::object(
      {{"threads", threads_}, {"ms", seconds_ * 1e3}, {"one_thread_ms", seconds_alone_ * 1e3}});
  entry.set("steps", std::move(steps));
  return entry;
}

}  // namespace ringlet::tools
