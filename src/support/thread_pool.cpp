// A fork-join pool that is built for latency.
//
// Each thread has a lane: one cache line that holds the job and that thread's share of its indices.
// The same index therefore goes to the same core from job to job, and its data stays in that core's
// cache. A thread that runs out takes from the other lanes. The caller never waits for a worker
// that has not started: it withdraws the offer, and has done that share itself.
#include "support/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace ringlet {
namespace {

// Waking a thread takes 50 to 100 microseconds, so a longer gap than this loses at most 5%.
constexpr std::chrono::microseconds spin_time{2000};
// About 20 microseconds. Yielding lets the thread that we wait for run, should it share our core.
constexpr int spins_per_yield = 1024;

// Spins until `is_done`, or until it is time to yield, and says which.
template <class Condition>
bool spin_until(const Condition& is_done) {
  for (int spin = 0; spin < spins_per_yield; ++spin) {
    if (is_done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

struct Job {
  const void* context = nullptr;
  void (*call)(const void* context, int64_t index, int worker) = nullptr;
  int64_t count = 0;
};

// Two lines wide, because processors fetch lines in pairs.
struct alignas(128) Lane {
  enum class State : uint8_t { idle, offered, working };

  std::atomic<State> state{State::idle};
  std::atomic<int64_t> next{0};
  int64_t end = 0;
  Job job;
  std::exception_ptr error;
};

// The worker threads of one process. Lane 0 is the caller's.
class Crew {
 public:
  explicit Crew(int size) : lanes_(size) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    wake();
    for (std::thread& thread : threads_) thread.join();
  }

  void run(const Job& job) {
    const auto used = static_cast<int>(std::min<int64_t>(job.count, std::ssize(lanes_)));
    hire(used - 1);
    for (int lane = 0; lane < used; ++lane) {
      lanes_[lane].next.store(job.count * lane / used, std::memory_order_relaxed);
      lanes_[lane].end = job.count * (lane + 1) / used;
      lanes_[lane].job = job;
    }
    for (int lane = 1; lane < used; ++lane) {
      lanes_[lane].state.store(Lane::State::offered, std::memory_order_release);
    }
    // Missing a worker that is just falling asleep costs this job a thread, and nothing more.
    if (someone_sleeps_.load(std::memory_order_relaxed)) wake();

    work(0, used);
    std::exception_ptr error;
    for (int lane = 0; lane < used; ++lane) {
      if (lane > 0) withdraw_or_await(lanes_[lane]);
      if (lanes_[lane].error) error = std::exchange(lanes_[lane].error, nullptr);
    }
    if (error) std::rethrow_exception(error);
  }

 private:
  void hire(int workers) {
    while (std::ssize(threads_) < workers) {
      threads_.emplace_back(
          [this, worker = static_cast<int>(threads_.size()) + 1] { serve(worker); });
    }
  }

  // Empties this thread's lane, and then the following ones, `lane_count` in all.
  void work(int worker, int lane_count) {
    const Job job = lanes_[worker].job;
    try {
      for (int step = 0; step < lane_count; ++step) {
        Lane& lane = lanes_[(worker + step) % lanes_.size()];
        while (lane.next.load(std::memory_order_relaxed) < lane.end) {
          const int64_t index = lane.next.fetch_add(1, std::memory_order_relaxed);
          if (index < lane.end) job.call(job.context, index, worker);
        }
      }
    } catch (...) {
      lanes_[worker].error = std::current_exception();
    }
  }

  static bool take_offer(Lane& lane, Lane::State next) {
    auto expected = Lane::State::offered;
    return lane.state.load(std::memory_order_relaxed) == expected &&
           lane.state.compare_exchange_strong(expected, next, std::memory_order_acquire);
  }

  static void withdraw_or_await(Lane& lane) {
    if (take_offer(lane, Lane::State::idle)) return;
    const auto is_idle = [&] {
      return lane.state.load(std::memory_order_acquire) == Lane::State::idle;
    };
    while (!spin_until(is_idle)) {
    }
  }

  void serve(int worker) {
    Lane& lane = lanes_[worker];
    const auto size = static_cast<int>(lanes_.size());
    while (await_offer(lane)) {
      if (!take_offer(lane, Lane::State::working)) continue;
      work(worker, lane.job.count > size ? size : 1);
      lane.state.store(Lane::State::idle, std::memory_order_release);
    }
  }

  // False if it is time to stop.
  bool await_offer(const Lane& lane) {
    using Clock = std::chrono::steady_clock;
    const auto is_wanted = [&] { return lane.state == Lane::State::offered || stopping_; };
    if (spin_until(is_wanted)) return !stopping_;
    for (auto bedtime = Clock::now() + spin_time; !spin_until(is_wanted);) {
      if (Clock::now() < bedtime) continue;
      std::unique_lock lock(mutex_);
      someone_sleeps_ = true;
      if (!is_wanted()) alarm_.wait(lock);
      bedtime = Clock::now() + spin_time;
    }
    return !stopping_;
  }

  void wake() {
    {
      const std::scoped_lock lock(mutex_);
      someone_sleeps_ = false;
    }
    alarm_.notify_all();
  }

  std::vector<Lane> lanes_;
  std::vector<std::thread> threads_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> someone_sleeps_{false};
  std::mutex mutex_;
  std::condition_variable alarm_;
};

// Never 0, and higher in a forked child than in its parent.
uint32_t process_generation() {
  static std::atomic<uint32_t> generation{1};
  [[maybe_unused]] static const int hook = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

class ForkJoinPool final : public ThreadPool {
 public:
  explicit ForkJoinPool(int size) : size_(size) {}
  ~ForkJoinPool() override { forget_inherited_crew(); }

  int size() const override { return size_; }

 protected:
  void dispatch(int64_t count, const void* context, Trampoline call) override {
    const uint32_t generation = process_generation();
    if (size_ == 1 || count <= 1 ||
        held_in_.exchange(generation, std::memory_order_acquire) == generation) {
      for (int64_t index = 0; index < count; ++index) call(context, index, 0);
      return;
    }
    const auto release = [](std::atomic<uint32_t>* held) {
      held->store(0, std::memory_order_release);
    };
    const std::unique_ptr<std::atomic<uint32_t>, decltype(release)> hold(&held_in_);
    forget_inherited_crew();
    if (!crew_) crew_ = std::make_unique<Crew>(size_);
    crew_->run({context, call, count});
  }

 private:
  // A forked child has none of its parent's threads, so it can neither use nor join them.
  void forget_inherited_crew() {
    if (std::exchange(crew_generation_, process_generation()) != process_generation()) {
      [[maybe_unused]] const Crew* abandoned = crew_.release();
    }
  }

  int size_;
  // The generation in which a caller took the pool, so that a child ignores its parent's hold.
  std::atomic<uint32_t> held_in_{0};
  std::unique_ptr<Crew> crew_;
  uint32_t crew_generation_ = 0;
};

// The cgroup's share of processor time in whole cores, or 0 if it has no limit.
int64_t quota_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream version2("/sys/fs/cgroup/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

}  // namespace

int available_cores() {
  int64_t cores = std::thread::hardware_concurrency();
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    cores = CPU_COUNT(&allowed);
  }
#endif
  if (const int64_t quota = quota_cores(); quota > 0) cores = std::min(cores, quota);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

std::shared_ptr<ThreadPool> make_thread_pool(int threads) {
  return std::make_shared<ForkJoinPool>(std::max(threads, 1));
}

}  // namespace ringlet
