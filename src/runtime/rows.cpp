// The copies that the runtime makes between buffers.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "runtime/frame.hpp"

namespace ringlet::runtime {
namespace {

// About ten microseconds of copying, against one or two for handing work to other threads.
constexpr int64_t least_shared_copy = 1 << 18;
// A huge page. Buffers of this size and more are aligned to one.
constexpr int64_t moved_at_once = 1 << 21;

}  // namespace

void Frame::copy_rows(const Rows& to, const Rows& from, int64_t count, int64_t row_bytes) {
  if (count == 0 || row_bytes == 0) return;
  if (to.address.on_device() || from.address.on_device()) {
    return copy_device_rows(to, from, count, row_bytes);
  }
  std::byte* const target = to.address.data() + to.offset;
  const std::byte* const source = from.address.data() + from.offset;
  const bool is_large = count * row_bytes >= least_shared_copy;
  const int64_t parts = is_large ? threads_.size() : 1;
  const bool splits_rows = count < parts;
  threads_.run(parts, [&](int64_t part, int /*worker*/) {
    const auto share = [&](bool is_split, int64_t total) {
      return is_split ? std::pair(total * part / parts, total * (part + 1) / parts)
                      : std::pair(int64_t{0}, total);
    };
    const auto [first, last] = share(is_large && !splits_rows, count);
    const auto [left, right] = share(splits_rows, row_bytes);
    for (int64_t row = first; row < last; ++row) {
      std::memcpy(target + row * to.pitch + left, source + row * from.pitch + left, right - left);
    }
  });
}

void Frame::move_rows(const Rows& to, Address from, int64_t pitch, int64_t count,
                      int64_t row_bytes) {
  if (!from.buffer.is_writable() || from.buffer->capacity < 2 * moved_at_once ||
      pitch < row_bytes || from.on_device()) {
    return copy_rows(to, {from, 0, pitch}, count, row_bytes);
  }
  const int64_t rows_at_once = std::max<int64_t>(moved_at_once / std::max<int64_t>(pitch, 1), 1);
  int64_t released = 0;
  for (int64_t row = 0; row < count; row += rows_at_once) {
    const int64_t rows = std::min(rows_at_once, count - row);
    for (int64_t left = 0; left < row_bytes; left += moved_at_once) {
      const int64_t bytes = std::min(moved_at_once, row_bytes - left);
      copy_rows({to.address, to.offset + row * to.pitch + left, to.pitch},
                {from, row * pitch + left, pitch}, rows, bytes);
      const int64_t end = from.offset + (row + rows - 1) * pitch + left + bytes;
      const int64_t pages = (end - released) / moved_at_once * moved_at_once;
      madvise(from.buffer->base + std::exchange(released, released + pages), pages, MADV_DONTNEED);
    }
  }
  pool_.discard(std::move(from.buffer));
}

}  // namespace ringlet::runtime
