// Worker threads for fork-join jobs, built for latency. Any number of callers share them.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "support/threads/thread_pool.hpp"

namespace ringlet {

// They belong to one process: a forked child must neither use nor destroy its parent's.
class Workers {
 public:
  Workers();
  ~Workers();

  struct Request {
    int threads;  // The most that may work on the job, the caller's included.
    int cores;    // The most that all the runs together may keep busy.
    bool spins;   // Whether a worker spins for a while after the job, or sleeps at once.
  };
  void run(const ThreadPool::Job& job, int64_t count, const Request& request);

  // The runs under way. Each keeps a core busy itself, and they share the rest equally.
  std::atomic<int> runs = 0;

 private:
  class Worker;

  Worker* claim(int number);

  // A worker is started by the first caller to claim it.
  std::array<std::atomic<bool>, max_threads> is_claimed_{};
  std::array<std::unique_ptr<Worker>, max_threads> workers_;
};

}  // namespace ringlet
