// The copies that the runtime makes between buffers.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "runtime/frame.hpp"

namespace ringlet::runtime {
namespace {

// About ten microseconds of copying, against one or two for handing work to other threads.
constexpr int64_t min_shared_copy = 1 << 18;
// A huge page. Buffers of this size and more are aligned to one.
constexpr int64_t moved_at_once = 1 << 21;

// A row of up to 32 bytes is one or two pieces of a known size, which take no call.
template <int64_t Piece = 16>
void copy_host_rows(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride,
                    int64_t count, int64_t bytes) {
  if constexpr (Piece > 1) {
    if (bytes < Piece) {
      return copy_host_rows<Piece / 2>(to, to_stride, from, from_stride, count, bytes);
    }
  }
  const auto for_rows = [=](const auto& copy) {
    for (int64_t row = 0; row < count; ++row) copy(to + row * to_stride, from + row * from_stride);
  };
  if (bytes == Piece) {
    for_rows([](std::byte* a, const std::byte* b) { std::memcpy(a, b, Piece); });
  } else if (bytes > Piece && bytes <= 2 * Piece) {
    for_rows([rest = bytes - Piece](std::byte* a, const std::byte* b) {
      std::memcpy(a, b, Piece);
      std::memcpy(a + rest, b + rest, Piece);
    });
  } else {
    for_rows([=](std::byte* a, const std::byte* b) { std::memcpy(a, b, bytes); });
  }
}

}  // namespace

void Frame::copy_rows(const StridedRows& to, const StridedRows& from, int64_t count,
                      int64_t row_bytes) {
  if (count == 0 || row_bytes == 0) return;
  if (to.address.on_device() || from.address.on_device()) {
    return copy_device_rows(to, from, count, row_bytes);
  }
  std::byte* const target = to.address.data() + to.offset;
  const std::byte* const source = from.address.data() + from.offset;
  const bool is_large = count * row_bytes >= min_shared_copy;
  const int64_t parts = is_large ? threads_.size() : 1;
  const bool splits_rows = count < parts;
  threads_.run(parts, [&](int64_t part, int /*worker*/) {
    const auto share = [&](bool is_split, int64_t total) {
      return is_split ? std::pair(total * part / parts, total * (part + 1) / parts)
                      : std::pair(int64_t{0}, total);
    };
    const auto [first, last] = share(is_large && !splits_rows, count);
    const auto [left, right] = share(splits_rows, row_bytes);
    copy_host_rows(target + first * to.row_stride + left, to.row_stride,
                   source + first * from.row_stride + left, from.row_stride, last - first,
                   right - left);
  });
}

void Frame::move_rows(const StridedRows& to, Address from, int64_t row_stride, int64_t count,
                      int64_t row_bytes) {
  if (!from.buffer.is_writable() || from.buffer->capacity < 2 * moved_at_once ||
      row_stride < row_bytes || from.on_device()) {
    return copy_rows(to, {from, 0, row_stride}, count, row_bytes);
  }
  const int64_t rows_at_once =
      std::max<int64_t>(moved_at_once / std::max<int64_t>(row_stride, 1), 1);
  int64_t released = 0;
  for (int64_t row = 0; row < count; row += rows_at_once) {
    const int64_t rows = std::min(rows_at_once, count - row);
    for (int64_t left = 0; left < row_bytes; left += moved_at_once) {
      const int64_t bytes = std::min(moved_at_once, row_bytes - left);
      copy_rows({to.address, to.offset + row * to.row_stride + left, to.row_stride},
                {from, row * row_stride + left, row_stride}, rows, bytes);
      const int64_t end = from.offset + (row + rows - 1) * row_stride + left + bytes;
      const int64_t pages = (end - released) / moved_at_once * moved_at_once;
      madvise(from.buffer->base + std::exchange(released, released + pages), pages, MADV_DONTNEED);
    }
  }
  pool_.discard(std::move(from.buffer));
}

void Frame::zero_rows(const StridedRows& to, int64_t count, int64_t row_bytes) {
  std::byte* const target = to.address.data() + to.offset;
  if (!to.address.on_device()) {
    for (int64_t row = 0; row < count; ++row) {
      std::memset(target + row * to.row_stride, 0, row_bytes);
    }
    return;
  }
  const Address zeros = copy_to(true, Tensor::zeros(DType::u64, {}));
  const int64_t sizes = int64_t{sizeof(uint64_t)} | row_bytes | to.row_stride;
  const int64_t size = sizes & -sizes;  // The largest that divides them all.
  queue_->copy(size, std::array{count, row_bytes / size}, zeros.data(), std::array<int64_t, 2>{},
               target, std::array{to.row_stride / size, int64_t{1}});
}

void Frame::save_rows(const StridedRows& rows, int64_t count, int64_t row_bytes) {
  Address copy{pool(rows.address.on_device()).acquire(count * row_bytes), 0};
  copy_rows({copy, 0, row_bytes}, rows, count, row_bytes);
  saved_rows_.push_back(
      {rows.address.data() + rows.offset, rows.row_stride, count, row_bytes, std::move(copy)});
}

// On this thread alone, since the run's time may be up.
void Frame::restore_saved_rows() noexcept {
  if (saved_rows_.empty()) return;
  try {
    for (const SavedRows& saved : std::views::reverse(saved_rows_)) {
      const std::array shape{saved.count, saved.row_bytes};
      const std::array dense{saved.row_bytes, int64_t{1}};
      const std::array strides{saved.row_stride, int64_t{1}};
      if (saved.copy.on_device()) {
        queue_->copy(1, shape, saved.copy.data(), dense, saved.place, strides);
      } else {
        copy_elements(1, shape, saved.copy.data(), dense, saved.place, strides);
      }
    }
    wait();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the device is lost, and the state with it.
  }
}

}  // namespace ringlet::runtime
