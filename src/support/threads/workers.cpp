// A caller claims idle workers for the length of one job, and offers each a share. It asks for the
// same ones each time, so the same index goes to the same core from job to job, and its data stays
// in that core's cache. It never waits for a worker that has not started: it withdraws the offer,
// and has done that share itself.
#include "support/threads/workers.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <thread>

#include "support/threads/work_share.hpp"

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

// Two lines wide, because processors fetch lines in pairs.
struct alignas(128) CallersShare : WorkShare {};

}  // namespace

class alignas(128) Workers::Worker : public WorkShare {
 public:
  explicit Worker(int place) : number(place), thread_([this] { serve(); }) {}
  ~Worker() {
    state_ = State::stopping;
    wake();
    thread_.join();
  }

  // Missing a worker that is just falling asleep costs this job a thread, and nothing more. But one
  // that does not spin is falling asleep after every job, so that needs the stricter order.
  void offer(bool spins) {
    spins_.store(spins, std::memory_order_relaxed);
    state_.store(State::offered, std::memory_order_release);
    if (!spins || is_asleep_.load(std::memory_order_relaxed) != 0) wake();
  }

  void withdraw_or_await() {
    if (take_offer(State::idle)) return;
    while (!spin_until([&] { return state_.load(std::memory_order_acquire) == State::idle; })) {
    }
  }

 private:
  enum class State : uint8_t { idle, offered, working, stopping };

  bool take_offer(State next) {
    auto expected = State::offered;
    return state_.load(std::memory_order_relaxed) == expected &&
           state_.compare_exchange_strong(expected, next, std::memory_order_acquire);
  }

  void serve() {
    while (await_offer(spins_.load(std::memory_order_relaxed))) {
      if (!take_offer(State::working)) continue;
      work();
      state_.store(State::idle, std::memory_order_release);
    }
  }

  // False if it is time to stop.
  bool await_offer(bool spins) {
    using Clock = std::chrono::steady_clock;
    const auto is_wanted = [&] { return state_ != State::idle; };
    if (spins && spin_until(is_wanted)) return state_ != State::stopping;
    for (auto bedtime = Clock::now() + spin_time; !(spins ? spin_until(is_wanted) : is_wanted());) {
      if (spins && Clock::now() < bedtime) continue;
      is_asleep_.exchange(1);
      if (!is_wanted()) is_asleep_.wait(1);
      is_asleep_ = 0;
      bedtime = Clock::now() + spin_time;
    }
    return state_ != State::stopping;
  }

  void wake() {
    if (is_asleep_.exchange(0) != 0) is_asleep_.notify_one();
  }

  // These two share the cache line of the job.
  std::atomic<State> state_{State::idle};
  std::atomic<bool> spins_{true};

 public:
  alignas(64) const int number;

 private:
  std::atomic<uint32_t> is_asleep_{0};
  std::thread thread_;
};

Workers::Workers() = default;
Workers::~Workers() = default;

// Null if another caller has it, or if the system will start no more threads.
Workers::Worker* Workers::claim(int number) {
  std::atomic<bool>& is_claimed = is_claimed_[number];
  if (is_claimed.load(std::memory_order_relaxed) ||
      is_claimed.exchange(true, std::memory_order_acquire)) {
    return nullptr;
  }
  try {
    if (!workers_[number]) workers_[number] = std::make_unique<Worker>(number);
    return workers_[number].get();
  } catch (const std::exception&) {
    is_claimed.store(false, std::memory_order_release);
    return nullptr;
  }
}

void Workers::run(const ThreadPool::Job& job, int64_t count, const Request& request) {
  const int callers = std::max(runs.load(std::memory_order_relaxed), 1);
  const int spare_cores = std::max(request.cores - callers, 0);
  const int64_t wanted =
      std::min<int64_t>({count - 1, request.threads - 1, (spare_cores + callers - 1) / callers});

  thread_local int usual_first = 0;
  CallersShare own;
  Budget* const budget = Budget::current();
  std::array<Worker*, max_threads> storage;
  int claimed = 0;
  for (int step = 0, first = usual_first; step < spare_cores && claimed < wanted; ++step) {
    Worker* worker = claim((first + step) % spare_cores);
    if (worker == nullptr) continue;
    if (claimed == 0) usual_first = worker->number;
    storage[claimed++] = worker;
  }
  // A spinning worker takes its cache line back after each pause in our writes, so they all come
  // together, after the claims.
  const std::span helpers(storage.data(), claimed);
  own.assign(job, budget, count, 0, claimed + 1,
             helpers.empty() ? static_cast<WorkShare*>(&own) : helpers[0]);
  for (int i = 0; i < claimed; ++i) {
    helpers[i]->assign(job, budget, count, i + 1, claimed + 1,
                       i + 1 < claimed ? static_cast<WorkShare*>(helpers[i + 1]) : &own);
  }
  for (Worker* worker : helpers) worker->offer(request.spins);
  own.work();
  for (Worker* worker : helpers) worker->withdraw_or_await();
  const std::exception_ptr error = own.take_error();
  for (Worker* worker : helpers)
    is_claimed_[worker->number].store(false, std::memory_order_release);
  if (error) std::rethrow_exception(error);
}

}  // namespace ringlet
