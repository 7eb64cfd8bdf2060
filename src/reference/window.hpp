// Walks a sliding window, for pools and convolutions.
#pragma once

#include "reference/definitions.hpp"

namespace ringlet::reference {

// The axes between the first and the last.
inline DimsView spatial_axes(const Tensor& tensor) {
  return DimsView(tensor.shape).subspan(1, tensor.shape.size() - 2);
}

inline Dims windowed_shape(const Tensor& x, const ir::Window& window, int64_t channels) {
  Dims shape = values_of(window.output);
  shape.insert(shape.begin(), x.shape.front());
  shape.push_back(channels);
  return shape;
}

// Calls visit(anchor, tap, cell) for each tap of each window that falls inside `grid`. There is a
// window for each pixel of `anchors`. Both tensors are [batch, spatial..., channels], and all three
// numbers count in row-major order: taps over `kernel`, and pixels over all axes but the channels.
template <class Visitor>
void for_each_tap(const ir::Window& window, DimsView kernel, const Tensor& anchors,
                  const Tensor& grid, const Visitor& visit) {
  if (anchors.size() == 0 || grid.size() == 0) return;
  const Dims before = values_of(window.before);
  const DimsView pixels = DimsView(anchors.shape).first(kernel.size() + 1);
  const int64_t tap_count = element_count(kernel);
  Dims pixel(pixels.size());
  Dims offset(kernel.size());
  for (int64_t anchor = 0, count = element_count(pixels); anchor < count; ++anchor) {
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      int64_t cell = pixel[0];
      bool is_inside = true;
      for (size_t axis = 0; axis < kernel.size() && is_inside; ++axis) {
        const int64_t position = pixel[axis + 1] * window.strides[axis] +
                                 offset[axis] * window.dilations[axis] - before[axis];
        is_inside = position >= 0 && position < grid.shape[axis + 1];
        cell = cell * grid.shape[axis + 1] + position;
      }
      if (is_inside) visit(anchor, tap, cell);
      next_position(offset, kernel);
    }
    next_position(pixel, pixels);
  }
}

}  // namespace ringlet::reference
