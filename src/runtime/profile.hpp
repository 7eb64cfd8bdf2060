// Observers that measure a run. Each watches a run of its own, so that none disturbs another.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/frame.hpp"

namespace ringlet::runtime {

// The kernel's name, or the action's. Defined with the listing, which uses the same.
std::string_view name_of(const Step& step);

// What the operation asks for, however a kernel gets there: a Winograd convolution counts as the
// direct sum, and each operand as being read once.
struct Work {
  int64_t multiply_adds = 0;  // Of products and attention.
  int64_t bytes = 0;          // Read and written.

  Work& operator+=(const Work& other) {
    multiply_adds += other.multiply_adds;
    bytes += other.bytes;
    return *this;
  }
};

int64_t multiply_adds_of(std::string_view primitive, const Call& call);

struct StepCount {
  int64_t calls = 0;
  int64_t iterations = 0;  // That it ended, or ran whole.
  Work work;               // Of all the calls.
  std::string shapes;      // Of a kernel's first call: "[1, 64] [64, 8] -> [1, 8]".
};

class WorkCounter final : public Observer {
 public:
  void run(const Step& step, Frame& frame) override;

  // Null if no step ran. It lasts as long as the program does.
  const LinkedProgram* plan() const { return plan_; }
  const std::vector<StepCount>& steps() const { return steps_; }  // One for each of the plan's.
  // The size of the constants that were read, as they are stored, counting none twice.
  int64_t weight_bytes() const;
  // Likewise for the inputs, and the KV caches that grew from them.
  int64_t input_bytes() const { return input_bytes_; }

 private:
  struct Weight {
    const Tensor* stored = nullptr;
    int64_t bytes = 0;
    int64_t bytes_read = 0;
  };

  void begin(Frame& frame);
  void follow_inputs(const Step& step, Frame& frame);
  Work work_of(std::string_view primitive, const Call& call);
  int64_t read(const View& operand, int64_t elements);

  const LinkedProgram* plan_ = nullptr;
  std::vector<StepCount> steps_;
  std::unordered_map<const std::byte*, Weight> weights_;
  std::unordered_map<int32_t, int64_t> unread_inputs_;  // By slot, in bytes.
  int64_t input_bytes_ = 0;
};

class StepTimer final : public Observer {
 public:
  // Takes the counts of an earlier run, so as to allocate nothing in this one.
  explicit StepTimer(const WorkCounter& counts);
  void run(const Step& step, Frame& frame) override;

  // The seconds that each step has taken since this was last asked, less the clock's own cost.
  std::vector<double> take_seconds();

 private:
  struct Total {
    std::chrono::nanoseconds time{};
    int64_t calls = 0;
  };
  std::vector<Total> totals_;
  double clock_seconds_;
};

struct StepEstimate {
  double seconds = 0;
  int64_t tasks = 0, barriers = 0;
};

// Has the kernels divide their work as for so many threads, but runs and times the tasks in turn.
// It must not outlast the program.
class ThreadSimulator final : public Observer {
 public:
  explicit ThreadSimulator(int threads);
  ~ThreadSimulator() override;
  Frame* frame_for(const LinkedProgram& plan) override;
  void run(const Step& step, Frame& frame) override;

  const std::vector<StepEstimate>& steps() const { return steps_; }  // Of the last run.

 private:
  class Pool;
  std::unique_ptr<Pool> pool_;
  std::unique_ptr<Frame> frame_;
  std::vector<StepEstimate> steps_;
};

// A timeline of one run.
class Tracer final : public Observer {
 public:
  // One call of a step, with all of the loop or the branch that it enters.
  struct Span {
    int32_t step = 0;
    int64_t iterations = 0;
    std::chrono::nanoseconds start{}, length{};
  };

  // Keeps each step's first calls: as many as fit in `max_spans`, and at least one.
  Tracer(const WorkCounter& counts, int64_t max_spans);
  void run(const Step& step, Frame& frame) override;

  int64_t max_calls() const { return max_calls_; }
  const std::vector<Span>& finish();  // In the order that they started.

 private:
  struct OpenSpan {
    size_t span;
    int32_t end;  // The first step after it.
  };

  std::chrono::nanoseconds now() const { return std::chrono::steady_clock::now() - start_; }
  void close_before(int32_t step);

  int64_t max_calls_;
  std::vector<int64_t> calls_;
  std::vector<Span> spans_;
  std::vector<OpenSpan> open_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace ringlet::runtime
