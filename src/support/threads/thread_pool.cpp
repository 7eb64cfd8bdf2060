#include "support/threads/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "support/error.hpp"
#include "support/threads/cgroup.hpp"
#include "support/threads/fork_safe_mutex.hpp"
#include "support/threads/workers.hpp"

namespace ringlet {
namespace {

// Never 0, and higher in a forked child than in its parent.
uint32_t process_generation() {
  static std::atomic<uint32_t> generation{1};
  [[maybe_unused]] static const int hook = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace

class Runtime {
 public:
  explicit Runtime(int size) : threads(size) {}
  ~Runtime() {
    if (generation_ == process_generation()) delete workers_;
  }

  // A forked child has none of its parent's threads, so it abandons them and starts its own.
  Workers& workers() {
    if (generation_.load(std::memory_order_acquire) == process_generation()) return *workers_;
    const std::scoped_lock lock(mutex_);
    if (generation_ != process_generation()) {
      workers_ = new Workers;
      generation_ = process_generation();
    }
    return *workers_;
  }

  const int threads;  // Zero for the process's own, which has as many as any pool asks for.

 private:
  ForkSafeMutex mutex_;
  Workers* workers_ = nullptr;
  std::atomic<uint32_t> generation_ = 0;
};

namespace {

// It goes with its last pool, since a host may then unload the library.
std::shared_ptr<Runtime> process_runtime() {
  static ForkSafeMutex mutex;
  static auto& shared = *new std::weak_ptr<Runtime>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Runtime> runtime = shared.lock();
  if (!runtime) shared = runtime = std::make_shared<Runtime>(0);
  return runtime;
}

class SharedPool final : public ThreadPool {
 public:
  SharedPool(std::shared_ptr<Runtime> runtime, const Workers::Request& request)
      : runtime_(std::move(runtime)), request_(request) {}

  int size() const override { return request_.threads; }
  std::atomic<int>& runs() override { return runtime_->workers().runs; }

 protected:
  void dispatch(int64_t count, const Job& job) override {
    if (request_.threads > 1) return runtime_->workers().run(job, count, request_);
    for (int64_t index = 0; index < count; ++index) job.call(job.context, index, 0);
  }

 private:
  std::shared_ptr<Runtime> runtime_;
  Workers::Request request_;
};

int checked_thread_count(int threads) {
  if (threads < 0 || threads > max_threads) {
    fail(ErrorKind::invalid_input, "threads must be from 1 to {}, or 0 for every core, but is {}",
         max_threads, threads);
  }
  return threads > 0 ? threads : std::min(available_cores(), max_threads);
}

}  // namespace

int available_cores() {
  int64_t cores = std::thread::hardware_concurrency();
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    cores = CPU_COUNT(&allowed);
  }
  static const auto& cgroups = *new std::vector(cpu_cgroups());
  if (const int64_t quota = quota_cores(cgroups); quota > 0) cores = std::min(cores, quota);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

std::shared_ptr<Runtime> make_runtime(int threads) {
  return std::make_shared<Runtime>(checked_thread_count(threads));
}

int thread_count(const Runtime& runtime) { return runtime.threads; }

std::shared_ptr<ThreadPool> make_thread_pool(int threads, bool spins,
                                             std::shared_ptr<Runtime> runtime) {
  Workers::Request request{checked_thread_count(threads), 0, spins};
  if (runtime) {
    request.cores = runtime->threads;
    request.threads = threads > 0 ? std::min(threads, request.cores) : request.cores;
  } else {
    runtime = process_runtime();
    request.cores = threads > 1 ? std::max(threads, checked_thread_count(0)) : request.threads;
  }
  return std::make_shared<SharedPool>(std::move(runtime), request);
}

}  // namespace ringlet
