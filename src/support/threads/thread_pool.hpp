// Fork-join parallelism.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace ringlet {

constexpr int max_threads = 1024;

// An interface, so that a host application can lend its own threads.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  virtual ~ThreadPool() = default;

  // The number of threads that may work at once, the caller's included.
  virtual int size() const = 0;

  // Calls `task(index, worker)` for each index below `count`, and returns when all have finished.
  // Within one call, tasks that overlap in time have different `worker`s, each below size().
  // Safe to call from several threads at once. Allocates nothing. Rethrows a task's exception.
  template <class Task>
  void run(int64_t count, const Task& task) {
    if (count == 1) return task(int64_t{0}, 0);
    const auto call = [](const void* context, int64_t index, int worker) {
      (*static_cast<const Task*>(context))(index, worker);
    };
    dispatch(count, {&task, call});
  }

  // Lasts for one run of a model. Runs that are under way together share the workers equally.
  class Turn {
   public:
    explicit Turn(ThreadPool& pool) : runs_(pool.runs()) {
      runs_.fetch_add(1, std::memory_order_relaxed);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { runs_.fetch_sub(1, std::memory_order_relaxed); }

   private:
    std::atomic<int>& runs_;
  };
  virtual std::atomic<int>& runs() = 0;

  struct Job {
    const void* context = nullptr;
    void (*call)(const void* context, int64_t index, int worker) = nullptr;
  };

 protected:
  virtual void dispatch(int64_t count, const Job& job) = 0;
};

// The cores that the affinity mask and the cgroup quota allow.
int available_cores();

// Owns worker threads, which it starts as they are needed. Zero threads takes every available core.
class Runtime;
std::shared_ptr<Runtime> make_runtime(int threads);
int thread_count(const Runtime& runtime);

// Up to so many of a runtime's threads, or with zero all of them. With no runtime they are those
// that the whole process shares. Between jobs the workers sleep, after a brief spin if `spins`.
std::shared_ptr<ThreadPool> make_thread_pool(int threads, bool spins = true,
                                             std::shared_ptr<Runtime> runtime = nullptr);

}  // namespace ringlet
