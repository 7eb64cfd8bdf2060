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

  // Borrows the frame that was used last on a caller's device stream, or on none. If there is no
  // such frame, the holder makes one. A frame keeps to its stream, since it reuses the memory of
  // dropped outputs, which work on that stream may still be reading.
  class Lease {
   public:
    Lease(FramePool& pool, const void* device_stream);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    std::unique_ptr<Frame> frame;

   private:
    FramePool& pool_;
    const void* device_stream_;
    History history_;
  };

  FramePool();
  ~FramePool();

  void trim();

 private:
  struct Idle {
    std::unique_ptr<Frame> frame;
    History history;
    const void* device_stream;
  };

  ForkSafeMutex mutex_;
  std::vector<Idle> idle_;  // In the order that they came back.
};

}  // namespace ringlet::runtime
