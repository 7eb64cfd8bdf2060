#include "cpu/conv/plane_tiles.hpp"

namespace ringlet::cpu {

int64_t Boxes::pitch(size_t axis) const {
  int64_t elements = 1;
  while (++axis < plane_axes) elements *= axes[axis].extent;
  return elements;
}

int64_t Boxes::phases(size_t first_axis) const {
  int64_t count = 1;
  for (size_t axis = first_axis; axis < plane_axes; ++axis) count *= axes[axis].phases;
  return count;
}

Boxes Boxes::moved(const PlanePoint& positions) const {
  Boxes boxes = *this;
  for (size_t axis = 0; axis < plane_axes; ++axis) {
    boxes.axes[axis].origin += positions[axis] * axes[axis].step;
  }
  return boxes;
}

bool Boxes::is_inside() const {
  return std::ranges::all_of(axes, [](const Comb& axis) {
    return axis.origin >= 0 &&
           axis.origin + (axis.positions - 1) * axis.step + axis.phases <= axis.limit;
  });
}

Boxes Boxes::interleaved() const {
  Boxes boxes = *this;
  const Comb& last = axes.back();
  boxes.axes.back() = {.origin = last.origin,
                       .limit = last.limit,
                       .positions = last.positions * last.phases,
                       .extent = last.extent * last.phases};
  return boxes;
}

PlaneTiles::PlaneTiles(const std::array<Axis, plane_axes>& axes, bool is_transposed, int64_t inputs,
                       int64_t outputs)
    : axes_(axes), is_transposed_(is_transposed) {
  for (size_t index = 0; index < plane_axes; ++index) {
    const Axis& axis = axes[index];
    Comb& pixels = pixels_.axes[index] = {.limit = axis.pixels};
    Comb& results = results_.axes[index] = {.limit = axis.outputs};
    if (is_transposed) {
      results.step = results.phases = axis.stride;
      results.origin = -((axis.before % axis.stride + axis.stride) % axis.stride);
      pixels.origin = (axis.before + results.origin) / axis.stride - reach(index);
    } else {
      pixels.step = axis.stride;
      pixels.phases = std::clamp<int64_t>((axis.taps - 1) * axis.dilation + 1, 1, axis.stride);
      pixels.origin = -axis.before;
    }
    positions_[index] = divide_up(axis.outputs - results.origin, results.step);
    cut(index, 1);
  }

  // A tile had better fit L1, if its margins stay thin and its lines long enough to be prefetched.
  // It must fit L2, unless it would be mostly margin.
  struct Aim {
    int64_t bytes;
    int64_t margins;
    int64_t line;
  };
  for (const Aim& aim : {Aim{32 << 10, 8, 256}, Aim{cache_bytes() / 2, 2, 64}}) {
    for (size_t axis = 0; axis < plane_axes; ++axis) {
      const int64_t line = std::max<int64_t>(aim.line / pixels_.axes[axis].phases, 64);
      const int64_t least = std::max(aim.margins * reach(axis), axis + 1 < plane_axes ? 1 : line);
      while (results_.axes[axis].positions > least &&
             (pixels_.size() * inputs + results_.size() * outputs) * float_bytes > aim.bytes) {
        cut(axis, 2 * counts_[axis]);
      }
    }
  }
}

void PlaneTiles::cut(size_t axis, int64_t count) {
  Comb& pixels = pixels_.axes[axis];
  Comb& results = results_.axes[axis];
  results.positions = divide_up(positions_[axis], count);
  results.extent = pixels.extent = pixels.positions = results.positions + reach(axis);
  counts_[axis] = divide_up(positions_[axis], results.positions);
}

int64_t PlaneTiles::reach(size_t axis) const {
  return std::max<int64_t>(axes_[axis].taps - 1, 0) * axes_[axis].dilation / axes_[axis].stride;
}

PlanePoint PlaneTiles::corner(int64_t tile) const {
  PlanePoint positions{};
  for (size_t axis = plane_axes; axis-- > 0; tile /= counts_[axis]) {
    positions[axis] = tile % counts_[axis] * results_.axes[axis].positions;
  }
  return positions;
}

PlaneTiles::Tap PlaneTiles::tap(size_t axis, int64_t index) const {
  const int64_t shift = index * axes_[axis].dilation;
  const int64_t positions = shift / axes_[axis].stride;
  return {shift % axes_[axis].stride,
          (is_transposed_ ? reach(axis) - positions : positions) * pixels_.pitch(axis)};
}

}  // namespace ringlet::cpu
