#include "support/threads/fork_safe_mutex.hpp"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace ringlet {
namespace {

TEST_CASE("fork waits for a holder, who may take further locks") {
  ForkSafeMutex outer;
  ForkSafeMutex inner;
  std::atomic<bool> is_held = false;
  bool is_finished = false;
  std::thread holder([&] {
    const std::scoped_lock first(outer);
    is_held = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const std::scoped_lock second(inner);
    is_finished = true;
  });
  while (!is_held) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    const std::scoped_lock lock(outer);
    _exit(is_finished ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  holder.join();
  CHECK(status == 0);
}

}  // namespace
}  // namespace ringlet
