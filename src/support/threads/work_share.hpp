// One thread's share of a job's indices. The shares of a job form a ring, and a thread that has
// emptied its own takes from the others.
#pragma once

#include <atomic>
#include <exception>
#include <optional>
#include <utility>

#include "support/budget.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet {

// It fits one cache line, so a worker learns all about a job from one miss.
struct WorkShare {
  std::atomic<int64_t> next{0};
  int64_t end = 0;
  ThreadPool::Job job;
  Budget* budget = nullptr;  // The caller's, which governs its tasks on every thread.
  WorkShare* peer = nullptr;
  std::exception_ptr error;
  int16_t worker = 0;
  bool steals = false;

  // Makes this the share of one of `workers`, which steals first from `following`.
  void assign(const ThreadPool::Job& whole, Budget* callers, int64_t count, int index, int workers,
              WorkShare* following) {
    const int64_t first = count * index / workers;
    const int64_t last = count * (index + 1) / workers;
    next.store(first, std::memory_order_relaxed);
    end = last;
    job = whole;
    budget = callers;
    peer = following;
    worker = static_cast<int16_t>(index);
    steals = index == 0 || count > workers;
  }

  void work() {
    const ThreadPool::Job own = job;
    std::optional<Budget::Guest> guest;
    if (budget != nullptr) guest.emplace(budget);
    try {
      WorkShare* share = this;
      do {
        while (share->next.load(std::memory_order_relaxed) < share->end) {
          const int64_t index = share->next.fetch_add(1, std::memory_order_relaxed);
          if (index < share->end) own.call(own.context, index, worker);
        }
        share = share->peer;
      } while (steals && share != this);
    } catch (...) {
      error = std::current_exception();
    }
  }

  // Once every thread has finished: clears the ring's errors, and gives one of them.
  std::exception_ptr take_error() {
    std::exception_ptr found;
    WorkShare* share = this;
    do {
      if (share->error) found = std::exchange(share->error, nullptr);
      share = share->peer;
    } while (share != this);
    return found;
  }
};

}  // namespace ringlet
