#include "support/threads/fork_safe_mutex.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace ringlet {
namespace {

constexpr int fork_in_progress = -1;

// How many locks are held or awaited. A fork that is only waiting holds nobody up, since a holder
// may need another lock before it can finish.
constinit std::atomic<int> lock_holders{0};

void await_no_lock_holders() {
  for (int none = 0; !lock_holders.compare_exchange_weak(none, fork_in_progress); none = 0) {
    std::this_thread::yield();
  }
}

void admit_lock_holders() { lock_holders = 0; }

[[maybe_unused]] const int lock_holders_hook =
    pthread_atfork(await_no_lock_holders, admit_lock_holders, admit_lock_holders);

}  // namespace

void ForkSafeMutex::lock() {
  for (int count = lock_holders;; count = lock_holders) {
    if (count == fork_in_progress) {
      std::this_thread::yield();
    } else if (lock_holders.compare_exchange_weak(count, count + 1)) {
      break;
    }
  }
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  --lock_holders;
}

}  // namespace ringlet
