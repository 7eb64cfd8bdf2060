// Estimates each step's time on more threads than there are cores.
#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/profile.hpp"

namespace ringlet::runtime {
namespace {

// A job's fork and join, and what each further worker adds, as its offer moves one cache line.
constexpr double seconds_of_barrier = 0.5e-6;
constexpr double seconds_of_offer = 0.05e-6;

template <class Work>
double seconds_taken_by(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

// Runs a job's tasks in turn, and gives each to the imagined thread that would be free first.
class ThreadSimulator::Pool final : public ThreadPool {
 public:
  explicit Pool(int threads) : busy_(threads) {}

  int size() const override { return static_cast<int>(busy_.size()); }
  std::atomic<int>& runs() override { return runs_; }

  StepEstimate jobs;  // Its seconds are what the threads add, and so usually negative.

 protected:
  void dispatch(int64_t count, const Job& job) override {
    const int64_t workers = std::min<int64_t>(count, size());
    if (workers == 0) return;
    const std::span busy = std::span(busy_).first(workers);
    std::ranges::fill(busy, 0);
    const double in_turn = seconds_taken_by([&] {
      for (int64_t index = 0; index < count; ++index) {
        const auto worker = static_cast<int>(index * workers / count);
        const double seconds = seconds_taken_by([&] { job.call(job.context, index, worker); });
        *std::ranges::min_element(busy) += seconds;
      }
    });
    if (workers == 1) return;
    jobs.seconds += std::ranges::max(busy) - in_turn + seconds_of_barrier +
                    seconds_of_offer * static_cast<double>(workers - 1);
    jobs.tasks += count;
    ++jobs.barriers;
  }

 private:
  std::vector<double> busy_;
  std::atomic<int> runs_ = 0;
};

ThreadSimulator::ThreadSimulator(int threads) : pool_(std::make_unique<Pool>(threads)) {}
ThreadSimulator::~ThreadSimulator() = default;

Frame* ThreadSimulator::frame_for(const LinkedProgram& plan) {
  if (!frame_ || &frame_->plan() != &plan) frame_ = std::make_unique<Frame>(plan, *pool_);
  steps_.assign(plan.steps.size(), {});
  return frame_.get();
}

void ThreadSimulator::run(const Step& step, Frame& frame) {
  pool_->jobs = {};
  const double seconds = seconds_taken_by([&] { step.run(step, frame); });
  StepEstimate& total = steps_[&step - frame.plan().steps.data()];
  total.seconds += seconds + pool_->jobs.seconds;
  total.tasks += pool_->jobs.tasks;
  total.barriers += pool_->jobs.barriers;
}

}  // namespace ringlet::runtime
