// A mutex that is never held, and whose data is never half changed, in a forked child.
#pragma once

#include <mutex>

namespace ringlet {

// fork() waits until no thread holds any of these. So a holder must not fork, nor call the
// application back. They may be nested, and held while a pool's workers take others.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace ringlet
