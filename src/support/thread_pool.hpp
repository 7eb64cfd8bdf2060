// Fork-join parallelism.
#pragma once

#include <cstdint>
#include <memory>

namespace ringlet {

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
    dispatch(count, &task, [](const void* context, int64_t index, int worker) {
      (*static_cast<const Task*>(context))(index, worker);
    });
  }

 protected:
  using Trampoline = void (*)(const void* context, int64_t index, int worker);
  virtual void dispatch(int64_t count, const void* context, Trampoline call) = 0;
};

// The cores that the affinity mask and the cgroup quota allow.
int available_cores();

// Workers spin briefly between jobs, and then sleep.
std::shared_ptr<ThreadPool> make_thread_pool(int threads);

}  // namespace ringlet
