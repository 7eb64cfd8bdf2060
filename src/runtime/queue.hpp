// What the runtime needs of a device. Each frame has its own queue, whose work runs in order.
//
// A device address is a pointer that the host may add to, but must not read through.
#pragma once

#include <memory>
#include <optional>

#include "support/tensor.hpp"

namespace ringlet::runtime {

// The first index that a kernel found to be out of range.
struct BadIndex {
  int64_t step;
  int64_t index, extent;
  int64_t origin = 0;  // Which of the step's origins had it.
};

// The end of one run's work on a device. It may outlive its queue, and any thread may use it.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  virtual bool has_passed() = 0;
  virtual std::optional<BadIndex> wait() = 0;
  virtual void precede(void* device_stream) = 0;  // What it is given from now on comes after.
};

class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  // The memory may outlive the queue.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  // Lets go of memory, once the work that is already enqueued has finished.
  virtual void retire(std::shared_ptr<const void> memory) = 0;

  // As copy_elements(), within the device.
  virtual void copy(int64_t element_size, DimsView shape, const std::byte* from,
                    DimsView from_strides, std::byte* to, DimsView to_strides) = 0;
  // The source may be changed as soon as this returns.
  virtual void upload(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // The bytes have arrived once wait() has returned.
  virtual void download(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  // Marks the end of a loop's iteration. True if the host is so far ahead that it should wait.
  virtual bool end_iteration() = 0;
  // Returns when all the work has finished.
  virtual std::optional<BadIndex> wait() = 0;

  // Starts a run: its work comes after what a stream of the caller's has been given so far.
  virtual void follow(void* device_stream) = 0;
  // Ends one, in place of wait(). Null if the host must wait after all, as for a download.
  virtual std::shared_ptr<Event> hand_over() = 0;
};

}  // namespace ringlet::runtime
