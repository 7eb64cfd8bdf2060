// The memory that a frame works in. Nothing here is shared between threads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/kv_cache.hpp"

namespace ringlet {
class Budget;
}

namespace ringlet::runtime {

class BufferPool;
class Queue;

struct Buffer {
  std::byte* base = nullptr;
  int64_t capacity = -1;  // Negative for an input or a constant, which must not be written.
  int32_t references = 0;
  BufferPool* pool = nullptr;  // Takes the buffer back when the last reference goes.
  std::shared_ptr<std::byte> memory;
  uint64_t last_run = 0;
  bool is_needed = true;  // A value has filled a fair share of it since the pool's last review.
  CacheState cache;
  bool on_device = false;

  void note_use(int64_t bytes) { is_needed |= bytes >= capacity / 4; }
};

// A counted reference. A step writes to a buffer only if it holds the sole one, so sharing a buffer
// between values is always safe, and the memory plan decides only how often memory is reused.
class BufferRef {
 public:
  BufferRef() = default;
  explicit BufferRef(Buffer* buffer) : buffer_(buffer) {
    if (buffer_ != nullptr) ++buffer_->references;
  }
  BufferRef(const BufferRef& other) : BufferRef(other.buffer_) {}
  BufferRef(BufferRef&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  BufferRef& operator=(BufferRef other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~BufferRef();

  Buffer* get() const { return buffer_; }
  Buffer* operator->() const { return buffer_; }
  bool is_writable() const {
    return buffer_ != nullptr && buffer_->references == 1 && buffer_->capacity >= 0;
  }

 private:
  Buffer* buffer_ = nullptr;
};

// Idle buffers by size, so that a steady run allocates nothing. It outlives their references.
class BufferPool {
 public:
  using Allocate = std::shared_ptr<std::byte> (*)(int64_t bytes);
  explicit BufferPool(Allocate allocate) : allocate_(allocate) {}
  explicit BufferPool(Queue* device) : device_(device) {}

  BufferRef acquire(int64_t bytes);
  void give_back(Buffer* buffer) noexcept;
  // Frees the memory of a writable buffer that has been outgrown.
  void discard(BufferRef buffer);
  // Hands a writable buffer's memory to the caller. The pool gets it back if they let go soon.
  std::shared_ptr<const void> lend(BufferRef buffer);

  // Takes back what was lent, and frees what has long been idle.
  void begin_run();
  void count_in(const Budget& budget) const;  // What is idle.
  void free_idle();

  // Says whether most of the memory has been more than its values needed since the last review.
  bool review_for_excess();
  // Before the pool is destroyed: has the system take its pages, which malloc would otherwise keep.
  void release_pages();

 private:
  static constexpr int classes_per_doubling = 4;
  static constexpr int class_count = 64 * classes_per_doubling;

  struct SizeClass {
    std::vector<Buffer*> idle;  // Has room for all of the class's buffers.
    size_t count = 0;
  };

  static int class_of(int64_t bytes);
  static int64_t capacity_of(int size_class);
  Buffer* take_idle(int size_class);
  void free(Buffer* buffer);

  Allocate allocate_ = nullptr;
  Queue* device_ = nullptr;
  uint64_t run_ = 0;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<Buffer*> blank_;  // Those with no memory.
  std::array<SizeClass, class_count> classes_;
  std::vector<BufferRef> lent_;
};

inline BufferRef::~BufferRef() {
  if (buffer_ != nullptr && --buffer_->references == 0 && buffer_->pool != nullptr) {
    buffer_->pool->give_back(buffer_);
  }
}

}  // namespace ringlet::runtime
