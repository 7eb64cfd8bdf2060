// Times steps: in total, and on a timeline.
#include <algorithm>
#include <array>
#include <limits>

#include "runtime/profile.hpp"

namespace ringlet::runtime {
namespace {

using StepClock = std::chrono::steady_clock;

// What two readings show with nothing between them. That is as long as the smallest steps take.
double measure_clock() {
  constexpr int readings_per_batch = 64;  // The clock may tick more slowly than it can be read.
  std::array<double, 31> batches{};
  for (double& batch : batches) {
    std::chrono::nanoseconds total{};
    for (int reading = 0; reading < readings_per_batch; ++reading) {
      const StepClock::time_point start = StepClock::now();
      total += StepClock::now() - start;
    }
    batch = std::chrono::duration<double>(total).count() / readings_per_batch;
  }
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}

int64_t calls_that_fit(const std::vector<StepCount>& steps, int64_t max_spans) {
  const auto spans_with = [&](int64_t max_calls) {
    int64_t spans = 0;
    for (const StepCount& step : steps) spans += std::min(step.calls, max_calls);
    return spans;
  };
  int64_t max_calls = max_spans;
  while (max_calls > 1 && spans_with(max_calls) > max_spans) max_calls /= 2;
  return max_calls;
}

// If the step enters a loop or a branch, the first step after all of that.
std::optional<int32_t> end_of_construct(const Step& step, const LinkedProgram& plan) {
  if (const auto* loop = std::get_if<step::EnterLoop>(&step.action)) return loop->target;
  const auto* branch = std::get_if<step::JumpUnless>(&step.action);
  if (branch == nullptr) return {};
  const auto* skip = std::get_if<step::Jump>(&plan.steps[branch->target - 1].action);
  return skip != nullptr ? skip->target : branch->target;
}

}  // namespace

StepTimer::StepTimer(const WorkCounter& counts)
    : totals_(counts.steps().size()), clock_seconds_(measure_clock()) {}

void StepTimer::run(const Step& step, Frame& frame) {
  const StepClock::time_point start = StepClock::now();
  step.run(step, frame);
  frame.wait();
  const StepClock::time_point end = StepClock::now();
  Total& total = totals_[&step - frame.plan().steps.data()];
  total.time += end - start;
  ++total.calls;
}

std::vector<double> StepTimer::take_seconds() {
  std::vector<double> seconds;
  for (Total& total : totals_) {
    const double measured = std::chrono::duration<double>(total.time).count();
    seconds.push_back(std::max(0.0, measured - clock_seconds_ * static_cast<double>(total.calls)));
    total = {};
  }
  return seconds;
}

Tracer::Tracer(const WorkCounter& counts, int64_t max_spans)
    : max_calls_(calls_that_fit(counts.steps(), max_spans)), calls_(counts.steps().size()) {
  spans_.reserve(max_spans);
  start_ = StepClock::now();
}

void Tracer::run(const Step& step, Frame& frame) {
  const auto index = static_cast<int32_t>(&step - frame.plan().steps.data());
  close_before(index);
  const auto* repeat = std::get_if<step::RepeatLoop>(&step.action);
  if (repeat != nullptr && !open_.empty() && open_.back().end == index + 1) {
    Span& loop = spans_[open_.back().span];
    if (loop.step + 1 == repeat->target) ++loop.iterations;
  }
  if (++calls_[index] > max_calls_) {
    step.run(step, frame);
    return frame.wait();
  }

  const std::optional<int32_t> end = end_of_construct(step, frame.plan());
  if (end) open_.push_back({spans_.size(), *end});
  Span& span = spans_.emplace_back(Span{.step = index});
  span.start = now();
  step.run(step, frame);
  frame.wait();
  span.length = now() - span.start;
}

void Tracer::close_before(int32_t step) {
  for (; !open_.empty() && step >= open_.back().end; open_.pop_back()) {
    Span& span = spans_[open_.back().span];
    span.length = now() - span.start;
  }
}

const std::vector<Tracer::Span>& Tracer::finish() {
  close_before(std::numeric_limits<int32_t>::max());
  return spans_;
}

}  // namespace ringlet::runtime
