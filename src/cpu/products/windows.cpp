#include "cpu/products/windows.hpp"

#include <algorithm>

#include "cpu/products/microkernels.hpp"

namespace ringlet::cpu {
namespace {

bool is_outside(int64_t pixel, const Windows::Axis& axis) {
  return pixel < 0 || pixel >= axis.pixels;
}

// Whether any window strays outside, of those whose origins run from `first` to `last`.
bool touches_border(int64_t first, int64_t last, const Windows::Axis& axis) {
  const auto [least, most] = std::minmax(axis.shifts.front(), axis.shifts.back());
  return first + least < 0 || last + most >= axis.pixels;
}

// An address that is formed before it is known to be inside the image.
const float* displaced(const float* image, int64_t elements) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const float*>(reinterpret_cast<uintptr_t>(image) +
                                        static_cast<uintptr_t>(elements) * sizeof(float));
}

}  // namespace

Windows::Windows(std::vector<Axis> axes, int64_t depth) : axes_(std::move(axes)), zeros_(depth) {
  int64_t count = 1;
  for (const Axis& axis : axes_) count *= std::ssize(axis.shifts);
  tap_offsets_.resize(count);
  if (count == 0) return;
  int64_t period = count;
  for (const Axis& axis : axes_) {
    period /= std::ssize(axis.shifts);
    for (int64_t tap = 0; tap < count; ++tap) {
      tap_shifts_.push_back(axis.shifts[tap / period % axis.shifts.size()]);
      tap_offsets_[tap] += tap_shifts_.back() * axis.pixel_step;
    }
  }
}

void Windows::point(const float* image, int64_t position, int rows, int64_t first_tap, int64_t taps,
                    const float** table) const {
  const int64_t width = axes_.back().outputs;
  for (int row = 0; row < rows && taps > 0;) {
    const auto count =
        static_cast<int>(std::min<int64_t>(rows - row, width - (position + row) % width));
    point_along_line(image, position + row, count, first_tap, taps, table + row);
    row += count;
  }
}

// Points as if the image had no edge, and then corrects the few taps that are beyond it.
void Windows::point_along_line(const float* image, int64_t position, int rows, int64_t first_tap,
                               int64_t taps, const float** table) const {
  const Axis& line = axes_.back();
  const int64_t row_step = line.stride * line.pixel_step;
  int64_t origin = 0;
  bool is_inside = true;
  int64_t rest = position;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    const int64_t first = rest % axis->outputs * axis->stride;
    const int64_t last = &*axis == &line ? first + (rows - 1) * line.stride : first;
    rest /= axis->outputs;
    origin += first * axis->pixel_step;
    is_inside = is_inside && !touches_border(first, last, *axis);
  }
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t offset = origin + tap_offsets_[first_tap + tap];
    for (int row = 0; row < rows; ++row) {
      table[tap * tile_rows + row] = displaced(image, offset + row * row_step);
    }
  }
  if (is_inside) return;

  for (size_t index = axes_.size(); index-- > 0;) {
    const Axis& axis = axes_[index];
    const int64_t first = position % axis.outputs * axis.stride;
    const int64_t advance = &axis == &line ? line.stride : 0;
    position /= axis.outputs;
    if (!touches_border(first, first + (rows - 1) * advance, axis)) continue;
    const int64_t* shifts = &tap_shifts_[index * tap_offsets_.size() + first_tap];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = first + shifts[tap];
      if (!is_outside(pixel, axis) && !is_outside(pixel + (rows - 1) * advance, axis)) continue;
      for (int row = 0; row < rows; ++row) {
        if (is_outside(pixel + row * advance, axis)) table[tap * tile_rows + row] = zeros_.data();
      }
    }
  }
}

}  // namespace ringlet::cpu
