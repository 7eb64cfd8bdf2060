// The step that appends to a cache.
#include "runtime/execute.hpp"

namespace ringlet::runtime {
namespace {

// Half as much again: all the moves together then copy each element at most three times.
int64_t with_room(int64_t bytes, int64_t element_size) {
  return bytes + bytes / 2 / element_size * element_size;
}

// The pitch at which these rows can grow where they are, or zero.
int64_t pitch_in_place(const Address& cache, int64_t rows, int64_t filled, int64_t pitch) {
  const Buffer& buffer = *cache.buffer.get();
  if (cache.offset != 0) return 0;
  // Whatever shares the buffer sees only what has been filled.
  if (buffer.room.filled == filled && (rows == 1 || buffer.room.pitch == pitch)) {
    return buffer.room.pitch;
  }
  if (!cache.buffer.is_writable()) return 0;
  if (rows == 1) return buffer.capacity;
  return pitch <= buffer.capacity / rows ? pitch : 0;
}

}  // namespace

void execute(const step::Append& action, const Step& step, Frame& frame) {
  const Access& write = step.writes[0];
  const int64_t size = size_of(write.dtype);
  int64_t row_bytes = 0;
  for (const Register part : action.row_bytes) row_bytes += frame[part];
  const int64_t rows = row_bytes == 0 ? 0 : frame[action.rows];

  int64_t filled = frame[action.row_bytes[0]];
  const int64_t old_pitch = frame.pitch_of(step.reads[0], filled);
  Address old = frame.fetch(step.reads[0]).tensor;
  int64_t pitch = rows == 0 ? 0 : pitch_in_place(old, rows, filled, old_pitch);
  Address& cache = frame.cell(write).tensor;
  if (rows > 0 && pitch >= row_bytes) {
    cache = std::move(old);
  } else {
    const bool will_grow = action.is_in_loop || frame.control().feedback != nullptr;
    pitch = will_grow ? with_room(row_bytes, size) : row_bytes;
    frame.reserve(write, rows * pitch);
    frame.move_rows({cache, 0, pitch}, std::move(old), old_pitch, rows, filled);
    frame.finish_writing();
  }

  for (size_t part = 1; part < step.reads.size(); ++part) {
    const Access& read = step.reads[part];
    const int64_t bytes = frame[action.row_bytes[part]];
    frame.copy_rows({cache, filled, pitch}, {frame.cell(read).tensor, frame[read.offset], bytes},
                    rows, bytes);
    filled += bytes;
  }
  cache.buffer->room = rows > 0 ? Room{filled, pitch} : Room{};
  if (write.row_axis > 0) frame[write.pitch] = pitch / size;
}

}  // namespace ringlet::runtime
