#include "cpu/integer/patches.hpp"

#include <algorithm>
#include <array>

namespace ringlet::cpu::integer {

Patches::Patches(const ir::Conv& conv, const runtime::Call& call)
    : channels_(call.operands[1].shape.back()) {
  const DimsView image = call.operands[0].shape;
  const DimsView weights = call.operands[1].shape;
  image_step_ = element_count(image.subspan(1));
  for (size_t axis = 0; axis + 2 < image.size(); ++axis) {
    axes_.push_back({call.results[0].shape[axis + 1], image[axis + 1], weights[axis + 1],
                     conv.window.strides[axis], conv.window.dilations[axis], call.scalars[axis],
                     element_count(image.subspan(axis + 2))});
    bytes_from_.push_back(element_count(weights.subspan(axis + 1)));
  }
  bytes_from_.push_back(channels_);
}

const uint8_t* Patches::patch(const uint8_t* image, int64_t position, int64_t group,
                              uint8_t* spare) const {
  std::array<int64_t, most_axes> origins;
  int64_t offset = 0;
  bool is_in_place = bytes_from_[0] == channels_;
  for (size_t index = axes_.size(); index-- > 0;) {
    const Axis& axis = axes_[index];
    origins[index] = position % axis.outputs * axis.stride - axis.before;
    position /= axis.outputs;
    offset += origins[index] * axis.step;
    is_in_place &= origins[index] >= 0 && origins[index] < axis.pixels;
  }
  image += position * image_step_ + group * channels_;
  if (is_in_place) return image + offset;
  copy_taps(0, origins.data(), image, spare);
  return spare;
}

bool Patches::are_pixels() const {
  return axes_.back().step == channels_ && std::ranges::all_of(axes_, [](const Axis& axis) {
           return axis.taps == 1 && axis.stride == 1 && axis.before == 0 &&
                  axis.outputs == axis.pixels;
         });
}

// Returns the end of what it wrote.
uint8_t* Patches::copy_taps(size_t index, const int64_t* origins, const uint8_t* from,
                            uint8_t* to) const {
  if (index == axes_.size()) return std::copy_n(from, channels_, to);
  const Axis& axis = axes_[index];
  int64_t pixel = origins[index];
  const bool is_one_run = index + 1 == axes_.size() && axis.dilation == 1 && axis.step == channels_;
  if (is_one_run && pixel >= 0 && pixel + axis.taps <= axis.pixels) {
    return std::copy_n(from + pixel * axis.step, bytes_from_[index], to);
  }
  for (int64_t tap = 0; tap < axis.taps; ++tap, pixel += axis.dilation) {
    to = pixel >= 0 && pixel < axis.pixels
             ? copy_taps(index + 1, origins, from + pixel * axis.step, to)
             : std::fill_n(to, bytes_from_[index + 1], 0);
  }
  return to;
}

}  // namespace ringlet::cpu::integer
