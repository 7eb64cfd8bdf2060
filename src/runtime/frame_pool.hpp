// The frames of a program that no run is using. They keep their memory from run to run, but not for
// good: a frame goes once a burst of callers has passed, or once it is far larger than runs need.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::runtime {

class Frame;

class FramePool {
 public:
  // When a frame was last used and reviewed.
  struct History {
    double used = 0;
    double reviewed = 0;
    int64_t runs_since_review = 0;
  };

  // Borrows the frame that was used last. If there is none, the holder makes one.
  class Lease {
   public:
    explicit Lease(FramePool& pool);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    std::unique_ptr<Frame> frame;

   private:
    FramePool& pool_;
    History history_;
  };

  FramePool();
  ~FramePool();

  void trim();

 private:
  struct Idle {
    std::unique_ptr<Frame> frame;
    History history;
  };

  ForkSafeMutex mutex_;
  std::vector<Idle> idle_;  // In the order that they came back.
};

}  // namespace ringlet::runtime
