// The step that writes new positions into a KV cache.
//
// It works in place if it only fills spare capacity, if nothing else refers to the buffer, or if
// the caller has bound the result over the cache. Otherwise it moves the cache first.
#include <algorithm>

#include "ir/primitives.hpp"
#include "runtime/execute.hpp"

namespace ringlet::runtime {
namespace {

// Half as much again: all the moves together then copy each position at most three times.
int64_t grown_capacity(int64_t positions) { return positions + positions / 2; }

class CacheWriter {
 public:
  CacheWriter(const step::WriteCache& action, const Step& step, Frame& frame)
      : action_(action),
        frame_(frame),
        read_(step.reads[0]),
        write_(step.writes[0]),
        parts_(step.reads.begin() + 1, step.reads.end() - (action.has_starts ? 1 : 0)),
        cache_(frame.slot(write_).tensor),
        rows_(frame[action.rows]),
        position_bytes_(frame[action.position_bytes]),
        held_(length_of(read_)),
        length_(length_of(write_)),
        dense_bytes_(byte_count(DType::u8, std::array{rows_, length_, position_bytes_})) {
    for (const Access& part : parts_) count_ += length_of(part);
    if (action.has_starts) read_starts(step.reads.back());
  }

  void run() {
    const int64_t old_row_stride = frame_.row_stride_of(read_, bytes(held_));
    Address old = frame_.fetch(read_).tensor;
    const CacheHistory history = history_after(old);
    if (dense_bytes_ > 0 && can_stay(old, old_row_stride)) {
      cache_ = std::move(old);
    } else {
      move(std::move(old), old_row_stride);
    }
    CacheState& state = cache_.buffer->cache;
    state.history = history;
    if (write_.row_axis > 0) frame_[write_.row_stride] = row_stride_ / size_of(write_.dtype);
    if (dense_bytes_ == 0) return;
    state.spare = {cache_.offset + bytes(length_), limit_, rows_ > 1 ? row_stride_ : limit_};
    for_each_group([&](const Group& group) { write(group); });
  }

 private:
  // Neighbouring sequences that are written at one position.
  struct Group {
    int64_t first_sequence, sequences;
    int64_t first_row, rows;
    int64_t start;
  };

  int64_t length_of(const Access& access) const { return frame_[access.shape[action_.axis]]; }
  int64_t bytes(int64_t positions) const { return positions * position_bytes_; }

  void read_starts(const Access& read) {
    starts_ = {reinterpret_cast<const int64_t*>(frame_.data(read)),
               static_cast<size_t>(frame_[read.shape[0]])};
    for (const int64_t start : starts_) {
      ir::require_room_in_cache(action_.wraps ? 0 : start, count_, length_);
    }
    if (starts_.empty()) return;
    const auto [lowest, highest] = std::ranges::minmax(starts_);
    lowest_start_ = lowest;
    highest_start_ = highest;
  }

  template <class Visit>
  void for_each_group(const Visit& visit) const {
    if (!action_.has_starts) return visit({0, 0, 0, rows_, held_});
    const int64_t rows = rows_ / std::ssize(starts_);
    for (int64_t first = 0, end = 0; first < std::ssize(starts_); first = end) {
      const int64_t start = starts_[first];
      while (end < std::ssize(starts_) && starts_[end] == start) ++end;
      visit({first, end - first, first * rows, (end - first) * rows,
             action_.wraps ? (start % length_ + length_) % length_ : start});
    }
  }

  CacheHistory history_after(const Address& old) const {
    CacheHistory history = old.buffer->cache.history;
    const bool has_wrapped = lowest_start_ < 0 || highest_start_ > length_ - count_;
    if (history.input < 0 || old.offset != 0 || has_wrapped) return {};
    if (history.axis < 0) history = {history.input, action_.axis, held_, held_, 0, lowest_start_};
    if (history.axis != action_.axis || history.length != held_) return {};
    history.length = length_;
    history.written += count_;
    history.begin = std::min(history.begin, lowest_start_);
    history.end = std::max(history.end, highest_start_ + count_);
    return history;
  }

  // How far the first row may reach in its buffer.
  int64_t limit_of(const Address& old) const {
    const Buffer& buffer = *old.buffer.get();
    const SpareCapacity& spare = buffer.cache.spare;
    const int64_t end = old.offset + bytes(held_);
    if (rows_ == 1 ? spare.row_stride > 0 : spare.row_stride == row_stride_) {
      return std::max(spare.limit, end);
    }
    if (!old.buffer.is_writable() || old.offset != 0) return end;
    if (rows_ == 1) return buffer.capacity;
    return row_stride_ <= buffer.capacity / rows_ ? row_stride_ : end;
  }

  bool can_stay(const Address& old, int64_t old_row_stride) {
    row_stride_ = rows_ > 1 ? old_row_stride : bytes(length_);
    limit_ = limit_of(old);
    if (row_stride_ < bytes(length_) || limit_ < old.offset + bytes(length_)) return false;
    CacheState& state = old.buffer->cache;
    const bool only_appends = !action_.wraps && lowest_start_ >= held_;
    if (only_appends && state.spare.filled == old.offset + bytes(held_)) return true;
    if (old.buffer->references > 1) return false;
    if (old.buffer.is_writable()) {
      clears_old_rest_ = action_.clears_rest && state.spare.row_stride == 0;
      return true;
    }
    if (state.donation == Donation::none) {
      return old.offset == 0 && length_ == held_ && row_stride_ == bytes(length_) &&
             frame_.is_bound_over(write_, dense_bytes_, old.data());
    }
    // What a loop overwrites could take any amount of memory to save.
    if (action_.is_in_loop) return false;
    state.donation = Donation::overwritten;
    return true;
  }

  void move(Address old, int64_t old_row_stride) {
    const bool will_grow = dense_bytes_ > 0 && length_ > held_ &&
                           (action_.is_in_loop || frame_.control().feedback != nullptr);
    const int64_t capacity = will_grow ? grown_capacity(length_) : length_;
    frame_.reserve(write_, byte_count(DType::u8, std::array{rows_, capacity, position_bytes_}));
    limit_ = row_stride_ = dense_bytes_ > 0 ? bytes(capacity) : 0;
    const int64_t kept = action_.clears_rest ? std::min(highest_start_, held_) : held_;
    frame_.move_rows({cache_, 0, row_stride_}, std::move(old), old_row_stride, rows_, bytes(kept));
    frame_.finish_writing();
    clears_old_rest_ = action_.clears_rest;
  }

  void write(const Group& group) {
    clear(group, held_, group.start);
    int64_t position = group.start;
    for (const Access& part : parts_) {
      const int64_t count = length_of(part);
      const int64_t before_end = std::min(count, length_ - position);
      copy(group, part, 0, before_end, position);
      copy(group, part, before_end, count - before_end, 0);
      position += count;
    }
    clear(group, clears_old_rest_ ? position : std::max(position, held_), length_);
  }

  // Gives the place of these positions, once it has saved what a failed run must put back there.
  StridedRows open(const Group& group, int64_t position, int64_t count) {
    const StridedRows place{cache_, group.first_row * row_stride_ + bytes(position), row_stride_};
    if (cache_.buffer->cache.donation == Donation::overwritten) {
      frame_.save_rows(place, group.rows, bytes(count));
    }
    return place;
  }

  void clear(const Group& group, int64_t begin, int64_t end) {
    if (begin >= end) return;
    frame_.zero_rows(open(group, begin, end - begin), group.rows, bytes(end - begin));
  }

  // Copies `count` of the part's positions, from `first` on.
  void copy(const Group& group, const Access& part, int64_t first, int64_t count,
            int64_t position) {
    if (count == 0) return;
    const StridedRows to = open(group, position, count);
    const size_t rank = part.shape.size();
    Dims& numbers = frame_.extents_in_transit;
    numbers.resize(3 * rank);
    const std::span shape(numbers.data(), rank);
    const std::span strides(numbers.data() + rank, rank);
    const std::span to_strides(numbers.data() + 2 * rank, rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      shape[axis] = frame_[part.shape[axis]];
      strides[axis] = frame_[part.strides[axis]];
    }
    const Address& source = frame_.slot(part).tensor;
    if (is_dense(shape, strides)) {
      const int64_t row_bytes = bytes(shape[action_.axis]);
      const int64_t offset = frame_[part.offset] + group.first_row * row_bytes + bytes(first);
      return frame_.copy_rows(to, {source, offset, row_bytes}, group.rows, bytes(count));
    }

    const int64_t size = size_of(part.dtype);
    int64_t stride = 1;
    for (auto axis = std::ssize(shape); axis-- > 0;) {
      to_strides[axis] = stride;
      stride = axis == action_.axis ? row_stride_ / size : stride * shape[axis];
    }
    if (action_.has_starts) shape[0] = group.sequences;
    shape[action_.axis] = count;
    const std::byte* from =
        frame_.data(part) +
        (group.first_sequence * strides[0] + first * strides[action_.axis]) * size;
    if (cache_.on_device()) {
      frame_.queue().copy(size, shape, from, strides, cache_.data() + to.offset, to_strides);
    } else {
      copy_elements(size, shape, from, strides, cache_.data() + to.offset, to_strides);
    }
  }

  const step::WriteCache& action_;
  Frame& frame_;
  const Access& read_;
  const Access& write_;
  std::span<const Access> parts_;
  Address& cache_;  // The result.

  int64_t rows_, position_bytes_;
  int64_t held_, length_;  // Positions, before and after.
  int64_t dense_bytes_;
  int64_t count_ = 0;  // Of new positions.
  DimsView starts_;
  int64_t lowest_start_ = held_, highest_start_ = held_;

  int64_t row_stride_ = 0, limit_ = 0;  // Of the result, in bytes.
  bool clears_old_rest_ = false;
};

}  // namespace

void execute(const step::WriteCache& action, const Step& step, Frame& frame) {
  CacheWriter(action, step, frame).run();
}

}  // namespace ringlet::runtime
