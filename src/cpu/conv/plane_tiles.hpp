// How a window's work on a plane becomes work on contiguous runs.
//
// A tile of the plane is copied with its margins, as one dense box for each phase of the stride.
// Each tap is then a fixed distance from its result in that copy, so the whole tile is one run of
// results, of which those in the margins are dropped. A transposed convolution has one box of
// pixels instead, and a box of results for each phase.
#pragma once

#include <array>

#include "cpu/conv/planes.hpp"
#include "cpu/gemm/arithmetic.hpp"

namespace ringlet::cpu {

using PlanePoint = std::array<int64_t, plane_axes>;

// Along one axis, position p of phase r is the plane's element origin + p * step + r.
struct Comb {
  int64_t origin = 0;
  int64_t step = 1;
  int64_t phases = 1;
  int64_t limit = 1;      // The plane's extent.
  int64_t positions = 1;  // Those of a box that count.
  int64_t extent = 1;     // Of a box.

  // The positions of a phase that are in the plane.
  Interval inside(int64_t phase) const {
    const auto before = [&](int64_t element) {
      return std::clamp<int64_t>(divide_up(element - origin - phase, step), 0, positions);
    };
    return {before(0), before(limit)};
  }
};

// Where a tile's boxes lie in a plane. In memory they follow one another, by phase.
struct Boxes {
  std::array<Comb, plane_axes> axes;

  // Part of a box: lines along the last axis, which are neighbours along the one before.
  struct Sheet {
    int64_t offset;     // From the first box.
    PlanePoint corner;  // In the plane.
    int64_t lines;
    int64_t count;
  };

  int64_t pitch(size_t axis) const;
  int64_t box_size() const { return pitch(0) * axes[0].extent; }
  int64_t phases(size_t first_axis = 0) const;
  int64_t size() const { return phases() * box_size(); }
  Boxes moved(const PlanePoint& positions) const;
  bool is_inside() const;
  Boxes interleaved() const;  // With the last axis's phases as one.

  // Visits all that is in the plane.
  template <class Visit>
  void for_each_sheet(const Visit& visit) const {
    const auto& [z, y, x] = axes;
    int64_t box = 0;
    for (int64_t z_phase = 0; z_phase < z.phases; ++z_phase) {
      const Interval layers = z.inside(z_phase);
      for (int64_t y_phase = 0; y_phase < y.phases; ++y_phase) {
        const Interval lines = y.inside(y_phase);
        for (int64_t x_phase = 0; x_phase < x.phases; ++x_phase, ++box) {
          const Interval columns = x.inside(x_phase);
          if (lines.size() == 0 || columns.size() == 0) continue;
          for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
            visit(Sheet{
                ((box * z.extent + layer) * y.extent + lines.begin) * x.extent + columns.begin,
                {z.origin + layer * z.step + z_phase, y.origin + lines.begin * y.step + y_phase,
                 x.origin + columns.begin * x.step + x_phase},
                lines.size(),
                columns.size()});
          }
        }
      }
    }
  }
};

class PlaneTiles {
 public:
  // A plane with fewer axes has leading ones like the default.
  struct Axis {
    int64_t pixels = 1;
    int64_t outputs = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t before = 0;
  };
  // Which box a tap reads or adds to, and how far it is ahead of its result.
  struct Tap {
    int64_t phase;
    int64_t distance;
  };

  PlaneTiles() = default;
  // So many planes of pixels and of results are worked on together.
  PlaneTiles(const std::array<Axis, plane_axes>& axes, bool is_transposed, int64_t inputs,
             int64_t outputs);

  int64_t count() const { return counts_[0] * counts_[1] * counts_[2]; }
  PlanePoint corner(int64_t tile) const;
  // Those of the first tile.
  const Boxes& pixels() const { return pixels_; }
  const Boxes& results() const { return results_; }

  int64_t taps(size_t axis) const { return axes_[axis].taps; }
  Tap tap(size_t axis, int64_t index) const;
  int64_t margin(size_t axis) const { return reach(axis) * pixels_.pitch(axis); }  // In a run.

 private:
  int64_t reach(size_t axis) const;
  void cut(size_t axis, int64_t count);

  std::array<Axis, plane_axes> axes_;
  bool is_transposed_ = false;
  PlanePoint positions_{};  // Of all the tiles.
  PlanePoint counts_{};
  Boxes pixels_, results_;
};

}  // namespace ringlet::cpu
