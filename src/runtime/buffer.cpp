#include "runtime/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "runtime/queue.hpp"
#include "support/budget.hpp"
#include "support/error.hpp"

namespace ringlet::runtime {
namespace {

constexpr int64_t smallest = 64;
constexpr int64_t largest = int64_t{1} << 48;  // More than any processor can address.

// A caller usually drops one run's outputs just after the next run returns.
constexpr uint64_t runs_on_loan = 3;
// One who does not wait for the device keeps them until it has caught up, a few runs later.
constexpr uint64_t runs_on_loan_from_device = 8;
// Long enough that a few input sizes in rotation keep their buffers.
constexpr uint64_t runs_idle = 16;
// Less than this is not worth a fresh frame.
constexpr int64_t min_excess = 4 << 20;

void release_buffer_pages(const Buffer& buffer) {
  if (buffer.on_device || buffer.memory.use_count() != 1) return;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(buffer.base) % page);
  const int64_t whole_pages = (buffer.capacity - skipped) / page;
  // Unlike use_count(), a copy orders a borrower's last reads before this.
  const std::shared_ptr<std::byte> memory = buffer.memory;
  if (whole_pages > 0) madvise(memory.get() + skipped, whole_pages * page, MADV_DONTNEED);
}

}  // namespace

int BufferPool::class_of(int64_t bytes) {
  const auto last = static_cast<uint64_t>(std::max(bytes, smallest) - 1);
  const int shift = static_cast<int>(std::bit_width(last)) - 3;
  return shift * classes_per_doubling + static_cast<int>(last >> shift) - classes_per_doubling;
}

int64_t BufferPool::capacity_of(int size_class) {
  const int64_t quarters = size_class % classes_per_doubling + classes_per_doubling + 1;
  return quarters << (size_class / classes_per_doubling);
}

Buffer* BufferPool::take_idle(int size_class) {
  std::vector<Buffer*>& idle = classes_[size_class].idle;
  if (idle.empty()) return nullptr;
  Buffer* buffer = idle.back();
  idle.pop_back();
  return buffer;
}

BufferRef BufferPool::acquire(int64_t bytes) {
  if (bytes > largest) fail(ErrorKind::run_error, "out of memory: cannot allocate {} bytes", bytes);
  const int size_class = class_of(bytes);
  for (int larger = size_class; larger <= size_class + classes_per_doubling; ++larger) {
    if (Buffer* buffer = take_idle(larger)) {
      buffer->is_needed = true;
      return BufferRef(buffer);
    }
  }
  // The new buffer can serve in place of a slightly smaller one, as it must when a value grows.
  for (int smaller = size_class - 1; smaller >= size_class - classes_per_doubling; --smaller) {
    if (Buffer* buffer = take_idle(smaller)) {
      free(buffer);
      break;
    }
  }

  const int64_t capacity = capacity_of(size_class);
  const auto memory = device_ != nullptr ? device_->allocate(capacity) : allocate_(capacity);
  SizeClass& home = classes_[size_class];
  home.idle.reserve(std::bit_ceil(++home.count));
  if (blank_.empty()) blank_.push_back(buffers_.emplace_back(std::make_unique<Buffer>()).get());
  Buffer* buffer = blank_.back();
  blank_.pop_back();
  *buffer = {memory.get(), capacity, 0, this, memory};
  buffer->on_device = device_ != nullptr;
  return BufferRef(buffer);
}

void BufferPool::give_back(Buffer* buffer) noexcept {
  buffer->last_run = run_;
  buffer->cache = {};
  classes_[class_of(buffer->capacity)].idle.push_back(buffer);
}

void BufferPool::free(Buffer* buffer) {
  --classes_[class_of(buffer->capacity)].count;
  if (device_ != nullptr) device_->retire(std::move(buffer->memory));
  *buffer = {};
  blank_.push_back(buffer);
}

void BufferPool::discard(BufferRef buffer) {
  const int size_class = class_of(buffer->capacity);
  buffer = {};
  free(take_idle(size_class));
}

std::shared_ptr<const void> BufferPool::lend(BufferRef buffer) {
  buffer->last_run = run_;
  return lent_.emplace_back(std::move(buffer))->memory;
}

void BufferPool::begin_run() {
  ++run_;
  std::erase_if(lent_, [&](BufferRef& buffer) {
    if (buffer->memory.use_count() == 1) {
      // Unlike use_count(), a copy orders the caller's last reads before our next writes.
      buffer->memory = std::shared_ptr(buffer->memory);
      return true;
    }
    const uint64_t term = device_ != nullptr ? runs_on_loan_from_device : runs_on_loan;
    if (run_ - buffer->last_run < term) return false;
    discard(std::move(buffer));
    return true;
  });
  if (run_ % runs_idle != 0) return;
  for (SizeClass& size_class : classes_) {
    std::erase_if(size_class.idle, [&](Buffer* buffer) {
      if (run_ - buffer->last_run <= runs_idle) return false;
      release_buffer_pages(*buffer);
      free(buffer);
      return true;
    });
  }
}

void BufferPool::count_in(const Budget& budget) const {
  for (const auto& buffer : buffers_) {
    if (buffer->references == 0) budget.adopt(buffer->memory);
  }
}

void BufferPool::free_idle() {
  for (int size_class = 0; size_class < class_count; ++size_class) {
    while (Buffer* buffer = take_idle(size_class)) free(buffer);
  }
}

bool BufferPool::review_for_excess() {
  int64_t needed = 0;
  int64_t excess = 0;
  for (const auto& buffer : buffers_) {
    if (buffer->memory)
      (std::exchange(buffer->is_needed, false) ? needed : excess) += buffer->capacity;
  }
  return excess > std::max(needed, min_excess);
}

void BufferPool::release_pages() {
  for (const auto& buffer : buffers_) release_buffer_pages(*buffer);
}

}  // namespace ringlet::runtime
