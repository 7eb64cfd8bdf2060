#include "cpu/gemm/panels.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "support/files/files.hpp"

namespace ringlet::cpu {
namespace {

// Up to this many columns, dot products do less work than a vector that is mostly padding.
constexpr int64_t max_dot_columns = 2;
// From this many rows on, which repay summing across lanes, that holds up to a quarter of a vector.
constexpr int64_t long_dot_rows = 64;
// A task packs a block of about this many rows and columns, which reads whole kilobytes of the
// source whichever way that lies.
constexpr int64_t block_side = 256;
// A matrix with more elements than this gives back its source's pages as it goes.
constexpr int64_t max_resident_elements = 4 << 20;

void copy_narrow(StridedMatrix from, int64_t width, std::byte* to) {
  if (from.columns < width) std::memset(to, 0, from.rows * width * narrow_bytes);
  for (int64_t row = 0; row < from.rows; ++row, to += width * narrow_bytes) {
    const std::byte* source = from.data + row * from.row_step * narrow_bytes;
    if (from.column_step == 1) {
      std::memcpy(to, source, from.columns * narrow_bytes);
      continue;
    }
    for (int64_t column = 0; column < from.columns; ++column) {
      std::memcpy(to + column * narrow_bytes, source + column * from.column_step * narrow_bytes,
                  narrow_bytes);
    }
  }
}

class Packer {
 public:
  Packer(const Matrices& from, const Panels& panels, std::byte* to)
      : from_(from), panels_(panels), to_(to) {}

  bool pack_block(int64_t matrix, Interval panels, Interval rows) const {
    // Sixteen rows of every panel at a time, if the source's rows are what is contiguous.
    const int64_t stride = from_.column_step == 1 ? 16 : block_side;
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t count = std::min({stride, rows.end - row, from_.depth - row % from_.depth});
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        if (!pack_piece(matrix, panel, row, count)) return false;
      }
      row += count;
    }
    return true;
  }

  // For a matrix whose columns are contiguous.
  void release_columns(int64_t matrix, Interval panels) const {
    const int64_t left = panels.begin * panels_.width;
    const int64_t count = std::min(panels.end * panels_.width, from_.columns) - left;
    const std::byte* start =
        from_.data + (from_.offsets[matrix] + left * from_.column_step) * source_size_;
    const int64_t elements = (count - 1) * from_.column_step + from_.depth;
    release_pages(
        Bytes{{reinterpret_cast<const char*>(start), static_cast<size_t>(elements * source_size_)},
              from_.owner});
  }

 private:
  bool pack_piece(int64_t matrix, int64_t panel, int64_t row, int64_t rows) const {
    const int64_t width = panels_.width;
    const int64_t offset = from_.offsets[matrix] + from_.tap_offsets[row / from_.depth] +
                           row % from_.depth * from_.row_step + panel * width * from_.column_step;
    const StridedMatrix piece{from_.data + offset * source_size_, rows,
                              std::min(width, from_.columns - panel * width), from_.row_step,
                              from_.column_step};
    std::byte* to =
        to_ + (matrix * matrix_step_ + panel * panels_.panel_step + row * width) * element_size_;
    if (from_.dtype != DType::f32) {
      pack_narrow_piece(piece, to);
    } else if (width == 1) {
      for (int64_t i = 0; i < rows; ++i) {
        std::memcpy(to + i * float_bytes, piece.data + i * piece.row_step * float_bytes,
                    float_bytes);
      }
    } else if (panels_.storage == DType::f32) {
      kernels_.pack_panel(piece, reinterpret_cast<float*>(to), width);
    } else {
      alignas(line_bytes) std::array<float, block_side * widest_panel> wide;
      kernels_.pack_panel(piece, wide.data(), width);
      return kernels_.narrow(wide.data(), rows * width, panels_.storage, to);
    }
    return true;
  }

  // The storage type is the piece's own, or f32.
  void pack_narrow_piece(const StridedMatrix& piece, std::byte* to) const {
    if (panels_.storage != DType::f32) return copy_narrow(piece, panels_.width, to);
    alignas(line_bytes) std::array<std::byte, block_side * widest_panel * narrow_bytes> narrow;
    alignas(line_bytes) std::array<float, block_side * widest_panel> wide;
    const int64_t count = piece.rows * panels_.width;
    const int64_t padded = round_up(count, kernels_.lanes);
    std::fill(narrow.data() + count * narrow_bytes, narrow.data() + padded * narrow_bytes,
              std::byte{});
    copy_narrow(piece, panels_.width, narrow.data());
    kernels_.widen(narrow.data(), padded, from_.dtype, wide.data());
    std::memcpy(to, wide.data(), count * float_bytes);
  }

  const Matrices& from_;
  const Panels& panels_;
  std::byte* to_;
  const Microkernels& kernels_ = microkernels();
  int64_t matrix_step_ = panels_.matrix_step();
  int64_t source_size_ = size_of(from_.dtype);
  int64_t element_size_ = size_of(panels_.storage);
};

}  // namespace

Panels Panels::of(int64_t rows, int64_t columns, DType storage) {
  const Microkernels& kernels = microkernels();
  const bool takes_dots =
      columns <= max_dot_columns || (rows >= long_dot_rows && columns <= kernels.lanes / 4);
  const int64_t width = takes_dots ? 1 : kernels.panel_width;
  return {.width = width,
          .rows = rows,
          .columns = columns,
          .storage = width == 1 ? DType::f32 : storage,
          .panel_step = rows * width,
          .row_step = width};
}

bool pack_floats(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads) {
  const Packer packer(from, panels, to);
  // Taps lie between one another in the source, so few columns of all of them fit in the cache.
  const bool has_taps = from.tap_offsets.size() > 1;
  const int64_t row_blocks = has_taps ? 1 : divide_up(panels.rows, block_side);
  const int64_t column_blocks = has_taps ? panels.count() : divide_up(panels.columns, block_side);
  const int64_t blocks = std::ssize(from.offsets) * row_blocks * column_blocks;
  const int64_t elements = std::ssize(from.offsets) * panels.matrix_step();
  const int64_t tasks = std::min(blocks, divide_up(elements, block_side * block_side));
  const bool releases =
      elements > max_resident_elements && !has_taps && from.row_step == 1 && from.column_step > 0;
  std::atomic<bool> is_exact = true;
  threads.run(tasks, [&](int64_t task, int /*worker*/) {
    const Interval share = part_of(blocks, tasks, task);
    for (int64_t block = share.begin; block < share.end && is_exact; ++block) {
      const int64_t strip = block / row_blocks;
      const int64_t matrix = strip / column_blocks;
      const Interval own = part_of(panels.count(), column_blocks, strip % column_blocks);
      if (!packer.pack_block(matrix, own,
                             part_of(panels.rows, row_blocks, block % row_blocks, 16))) {
        is_exact = false;
      }
      if (releases && (block + 1) % row_blocks == 0) packer.release_columns(matrix, own);
    }
  });
  return is_exact;
}

Dims offsets_of(DimsView shape, DimsView strides) {
  Dims offsets{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dims longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace ringlet::cpu
