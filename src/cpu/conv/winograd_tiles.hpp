// How a convolution's results are cut into Winograd tiles, and its filters into layers. A tile with
// the pixels that it reads is called a patch here, since a Tile is what a microkernel takes.
//
// A 3x3 filter is one layer of a square. Any filter with an axis of stride 1 is layers of lines:
// one for each piece of up to five taps along that axis, and each tap on the others. Layers are
// summed just as channels are. With dilation, neighbouring lines interleave.
#pragma once

#include "cpu/conv/winograd_kernels.hpp"
#include "cpu/gemm/windows.hpp"

namespace ringlet::cpu {

class WinogradTiles {
 public:
  static constexpr size_t max_axes = 4;
  using Position = std::array<int64_t, max_axes>;

  struct Patch {
    Position first;     // Of its results.
    Footprint results;  // Rows are counted through all the images.
    uint64_t points;    // Those that it needs.
  };

  struct Layer {
    Position shifts;  // From a patch's first result to its first pixel.
    int64_t first_tap;
    int taps;
  };

  // Every way that applies. The first axis counts images.
  static std::vector<WinogradTiles> all_for(const std::vector<Windows::Axis>& axes);

  bool is_square() const { return along_ == 0; }
  int points() const { return is_square() ? square_points : line_points; }
  int side() const { return side_; }
  const std::vector<Layer>& layers() const { return layers_; }
  int64_t tap_step() const { return tap_step_; }  // Between a layer's taps. May be negative.

  int64_t patches_of_image() const;
  double needed_points() const;  // By the average patch.
  Patch patch(int64_t index) const;
  // Gives a pixel for each point. One that is outside the image, or that no result reads, is zeros.
  void find_pixels(const Patch& patch, const Layer& layer, const float* image, const float* zeros,
                   const float** pixels) const;

  // The window of one of a patch's results. Taps are counted as the filters' rows are.
  int64_t taps() const { return std::ssize(tap_shifts_); }
  Position position_of(const Patch& patch, int result) const;
  const float* pixel_at(const Position& result, int64_t tap, const float* image,
                        const float* zeros) const;

 private:
  // Along one axis a patch has up to `results`, which are `spacing` apart.
  struct Cut {
    int64_t results = 1;
    int64_t spacing = 1;
    int64_t patches = 0;
  };

  WinogradTiles(std::vector<Windows::Axis> axes, size_t along);
  void list_taps();
  void cut(size_t axis, int64_t results, int64_t spacing);
  void cut_lines();

  std::vector<Windows::Axis> axes_;
  size_t along_;  // The axis of a line, or 0 for a square.
  std::array<Cut, max_axes> cuts_;
  int side_ = filter_side;
  int64_t tap_step_ = 1;
  int64_t gap_ = 1;
  std::vector<Layer> layers_;
  std::vector<Position> tap_shifts_;
};

}  // namespace ringlet::cpu
