// Decides whether work is worth sharing among threads, and shares it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "support/threads/thread_pool.hpp"

namespace ringlet::cpu {

// For a kernel that a task of another kernel calls.
inline ThreadPool& one_thread() {
  static const auto& pool = *new std::shared_ptr(make_thread_pool(1, false, make_runtime(1)));
  return *pool;
}

// `work` counts the likes of adding two floats that are in L2, about 0.15 ns each. A task must be
// long enough to repay its dispatch and moving its data between cores: about 4 microseconds.
// A thread gets up to four, so that a slow one can hand some over.
inline int64_t task_count(const ThreadPool& threads, int64_t work) {
  constexpr int64_t min_work = int64_t{24} * 1024;
  const int64_t most = work / min_work;
  if (most < 2 || threads.size() == 1) return 1;
  const int64_t size = threads.size();
  return most < size ? most : std::min<int64_t>(most / size, 4) * size;
}

// For work that only reads so many bytes once. Each task starts its streams from memory anew, so
// a thread gets several only if they are long.
inline int64_t streaming_task_count(const ThreadPool& threads, int64_t bytes) {
  constexpr int64_t long_task = int64_t{256} * 1024;
  constexpr int64_t max_per_thread = 16;
  const int64_t size = threads.size();
  const int64_t tasks = task_count(threads, bytes / 2);
  if (tasks == 1 || tasks < size) return tasks;
  return std::clamp<int64_t>(bytes / long_task / size, 1, max_per_thread) * size;
}

// Calls `body(begin, end)` on ranges that together cover [0, count).
template <class Body>
void for_ranges(ThreadPool& threads, int64_t count, int64_t work_each, const Body& body) {
  const int64_t tasks = std::min(count, task_count(threads, count * work_each));
  if (tasks <= 1) return body(int64_t{0}, count);
  threads.run(tasks, [&](int64_t task, int /*worker*/) {
    body(count * task / tasks, count * (task + 1) / tasks);
  });
}

}  // namespace ringlet::cpu
