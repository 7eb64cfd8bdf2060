#include "support/threads/thread_pool.hpp"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/budget.hpp"

namespace ringlet {
namespace {

bool runs_each_index_once(ThreadPool& pool, int64_t count) {
  std::vector<int> visits(count);
  std::vector<std::atomic<int>> inside(pool.size());
  std::atomic<bool> shared_a_worker = false;
  pool.run(count, [&](int64_t index, int worker) {
    if (++inside.at(worker) != 1) shared_a_worker = true;
    ++visits[index];
    --inside[worker];
  });
  return !shared_a_worker && std::ranges::count(visits, 1) == count;
}

// Returns only once two tasks have been running at the same time.
void meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.run(2, [&](int64_t, int) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
}

TEST_CASE("a pool runs each index once") {
  for (const int threads : {1, 2, 5}) {
    const auto pool = make_thread_pool(threads);
    CHECK(pool->size() == threads);
    for (int64_t count = 0; count < 200; ++count) CHECK(runs_each_index_once(*pool, count));
  }
  CHECK(available_cores() >= 1);
}

TEST_CASE("workers that have gone to sleep wake up") {
  const auto pool = make_thread_pool(2);
  meet(*pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(*pool);
  CHECK(runs_each_index_once(*pool, 10));
}

TEST_CASE("a pool serves concurrent and nested callers") {
  const auto pool = make_thread_pool(3);
  std::atomic<int> total = 0;
  const auto call = [&] {
    for (int round = 0; round < 100; ++round) {
      pool->run(4, [&](int64_t, int) { pool->run(5, [&](int64_t, int) { ++total; }); });
    }
  };
  std::thread other(call);
  call();
  other.join();
  CHECK(total == 2 * 100 * 4 * 5);
}

TEST_CASE("a task's exception reaches the caller, and the pool still works") {
  const auto pool = make_thread_pool(3);
  for (int64_t culprit = 0; culprit < 9; ++culprit) {
    const auto task = [&](int64_t index, int) {
      if (index == culprit) throw std::runtime_error("from a task");
    };
    CHECK_THROWS_WITH(pool->run(9, task), "from a task");
    CHECK(runs_each_index_once(*pool, 9));
  }
}

TEST_CASE("workers that do not spin are woken for every job") {
  const auto pool = make_thread_pool(2, /*spins=*/false);
  for (int job = 0; job < 20; ++job) {
    meet(*pool);
    CHECK(runs_each_index_once(*pool, 9));
  }
}

TEST_CASE("runs that are under way together share the workers") {
  const auto pool = make_thread_pool(0, true, make_runtime(4));
  const auto workers_offered = [&] {
    std::atomic<int> highest = 0;
    pool->run(64, [&](int64_t, int worker) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      if (worker > highest) highest = worker;
    });
    return highest.load();
  };
  const ThreadPool::Turn first(*pool);
  const ThreadPool::Turn second(*pool);
  std::thread other([&] { meet(*pool); });
  meet(*pool);
  other.join();
  CHECK(workers_offered() <= 1);
  const ThreadPool::Turn third(*pool);
  const ThreadPool::Turn fourth(*pool);
  CHECK(workers_offered() == 0);
}

TEST_CASE("a task is under its caller's budget on any thread") {
  const auto pool = make_thread_pool(2);
  const Budget budget(1000, 0);
  std::atomic<int> arrived = 0;
  std::atomic<int> limited = 0;
  pool->run(2, [&](int64_t, int) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
    limited += Budget::has_room(2000) ? 0 : 1;
  });
  CHECK(limited == 2);
}

#if !defined(__SANITIZE_THREAD__)  // ThreadSanitizer forbids new threads after such a fork.
TEST_CASE("a forked child gets workers of its own") {
  auto pool = make_thread_pool(2);
  meet(*pool);
  const pid_t child = fork();
  if (child == 0) {
    meet(*pool);
    pool.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
#endif

}  // namespace
}  // namespace ringlet
