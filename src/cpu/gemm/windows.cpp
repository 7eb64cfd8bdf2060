#include "cpu/gemm/windows.hpp"

namespace ringlet::cpu {
namespace {

bool is_outside(int64_t pixel, const Windows::Axis& axis) {
  return pixel < 0 || pixel >= axis.pixels;
}

// Whether every tap is in the image, for `count` outputs from `first` on.
bool is_inside(int64_t first, int64_t count, const Windows::Axis& axis) {
  if (axis.shifts.empty()) return true;
  const auto [least, most] = std::minmax(axis.shifts.front(), axis.shifts.back());
  return first * axis.stride + least >= 0 && (first + count - 1) * axis.stride + most < axis.pixels;
}

}  // namespace

Windows::Windows(std::vector<Axis> axes, int64_t depth, int64_t element_size)
    : axes_(std::move(axes)), element_size_(element_size), zeros_(depth) {
  for (const Axis& axis : axes_) taps_ *= std::ssize(axis.shifts);
  if (taps_ == 0) return;
  Dims tap_offsets(taps_);
  int64_t period = taps_;
  for (const Axis& axis : axes_) {
    period /= std::ssize(axis.shifts);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      tap_shifts_.push_back(axis.shifts[tap / period % axis.shifts.size()]);
      tap_offsets[tap] += tap_shifts_.back() * axis.pixel_step * element_size;
    }
  }
  for (const int64_t offset : tap_offsets) {
    for (int row = 0; row < tile_rows; ++row) {
      offsets_.push_back(offset + row * output_bytes(axes_.back()));
    }
  }
}

Windows::Cursor::Cursor(const Windows& windows, const float* image, int64_t position, Interval taps,
                        int64_t* table)
    : windows_(windows),
      along_(windows.axes_.back()),
      image_(image),
      taps_(taps),
      table_(table),
      line_(position / along_.outputs),
      x_(position % along_.outputs) {
  enter_line();
}

void Windows::Cursor::enter_line() {
  line_origin_ = 0;
  is_line_inside_ = true;
  int64_t rest = line_;
  for (auto axis = windows_.axes_.rbegin() + 1; axis != windows_.axes_.rend(); ++axis) {
    const int64_t output = rest % axis->outputs;
    rest /= axis->outputs;
    line_origin_ += output * windows_.output_bytes(*axis);
    is_line_inside_ = is_line_inside_ && is_inside(output, 1, *axis);
  }
}

void Windows::Cursor::aim_and_advance(Tile& tile) {
  tile.padding_taps = 0;
  if (is_line_inside_ && x_ + tile.rows <= along_.outputs && is_inside(x_, tile.rows, along_)) {
    tile.a = displaced(image_, line_origin_ + x_ * windows_.output_bytes(along_));
    tile.a_offsets = windows_.offsets_.data() + taps_.begin * tile_rows;
    x_ += tile.rows;
    return;
  }
  tile.a = image_;
  tile.a_offsets = table_;
  for (int64_t row = 0; row < tile.rows;) {
    if (x_ == along_.outputs) {
      x_ = 0;
      ++line_;
      enter_line();
    }
    const int64_t count = std::min(tile.rows - row, along_.outputs - x_);
    fill_table(table_ + row, count);
    row += count;
    x_ += count;
  }
  const auto is_padding = [zeros = offset_of_zeros()](int64_t offset) { return offset == zeros; };
  for (int64_t tap = std::min<int64_t>(taps_.size(), 64); tap-- > 0;) {
    const int64_t* offsets = table_ + tap * tile_rows;
    tile.padding_taps =
        tile.padding_taps << 1 | (std::all_of(offsets, offsets + tile.rows, is_padding) ? 1 : 0);
  }
}

int64_t Windows::Cursor::offset_of_zeros() const {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(windows_.zeros_.data()) -
                              reinterpret_cast<uintptr_t>(image_));
}

// Fills it as if the image had no edge, and then sends the taps that are beyond it to the zeros.
void Windows::Cursor::fill_table(int64_t* table, int64_t rows) const {
  const int64_t origin = line_origin_ + x_ * windows_.output_bytes(along_);
  const int64_t* offsets = windows_.offsets_.data() + taps_.begin * tile_rows;
  const int64_t entries = taps_.size() * tile_rows;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = row; i < entries; i += tile_rows) table[i] = origin + offsets[i];
  }
  const int64_t zeros = offset_of_zeros();
  const auto clip = [&](size_t index, int64_t output, Interval clipped) {
    const Axis& axis = windows_.axes_[index];
    if (is_inside(output, 1, axis)) return;
    const int64_t* shifts = windows_.tap_shifts_.data() + index * windows_.taps_ + taps_.begin;
    for (int64_t tap = 0; tap < taps_.size(); ++tap) {
      if (!is_outside(output * axis.stride + shifts[tap], axis)) continue;
      std::fill_n(table + tap * tile_rows + clipped.begin, clipped.size(), zeros);
    }
  };
  size_t index = windows_.axes_.size() - 1;
  for (int64_t row = 0; row < rows; ++row) clip(index, x_ + row, {row, row + 1});
  for (int64_t rest = line_; !is_line_inside_ && index-- > 0;) {
    clip(index, rest % windows_.axes_[index].outputs, {0, rows});
    rest /= windows_.axes_[index].outputs;
  }
}

}  // namespace ringlet::cpu
