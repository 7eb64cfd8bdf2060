#include "support/files/truncation.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet {
namespace {

// The handler may take the lock: a fault comes from a read, and no holder reads a mapping.
struct Guards {
  ForkSafeMutex mutex;
  std::unordered_set<TruncationGuard*> all;
  struct sigaction displaced{};
  bool is_installed = false;
};

constinit std::atomic<bool> some_guard_has_tripped = false;

Guards& guards() {
  static auto* const kept = new Guards;  // Models may outlive the static objects.
  return *kept;
}

bool absorb_anywhere(const char* address) {
  const std::scoped_lock lock(guards().mutex);
  return std::ranges::any_of(guards().all,
                             [&](TruncationGuard* guard) { return guard->absorb_fault(address); });
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && absorb_anywhere(static_cast<char*>(info->si_addr))) return;
  const struct sigaction& displaced = guards().displaced;
  if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) {
    sigaction(number, &displaced, nullptr);
    raise(number);
  } else if ((displaced.sa_flags & SA_SIGINFO) != 0) {
    displaced.sa_sigaction(number, info, context);
  } else {
    displaced.sa_handler(number);
  }
}

}  // namespace

TruncationGuard::TruncationGuard(char* start, size_t size) : start_(start), size_(size) {
  const std::scoped_lock lock(guards().mutex);
  guards().all.insert(this);
  if (std::exchange(guards().is_installed, true)) return;
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, &guards().displaced);
}

// The library may be unloaded once its last model has gone. A handler that the application has
// installed since stays, and may go on passing signals to ours.
TruncationGuard::~TruncationGuard() {
  const std::scoped_lock lock(guards().mutex);
  guards().all.erase(this);
  struct sigaction current{};
  sigaction(SIGBUS, nullptr, &current);
  if (!guards().all.empty() || current.sa_sigaction != on_bus_error) return;
  sigaction(SIGBUS, &guards().displaced, nullptr);
  guards().is_installed = false;
}

bool TruncationGuard::has_any_tripped() { return some_guard_has_tripped; }

bool TruncationGuard::absorb_fault(const char* address) {
  if (address < start_ || address >= start_ + size_) return false;
  has_tripped_ = some_guard_has_tripped = true;
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  return mmap(start_, size_, PROT_READ, flags, -1, 0) != MAP_FAILED;
}

}  // namespace ringlet
