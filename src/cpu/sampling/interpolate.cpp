// The interpolate kernel, for f32. It finds the corners of a block of points, and then blends them
// for every channel: with vectors of points if the channels are few, and otherwise of channels.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/sampling/blends.hpp"

namespace ringlet::cpu {
namespace {

// Fewer would leave most of a vector empty.
constexpr int64_t fewest_vector_channels = 8;
// A tile of samples is then 16 KB, and stays in L1 until it is transposed.
constexpr int64_t tile_channels = 64;
// Small images are laid out this many floats at a time, which stay in L2.
constexpr int64_t staged_floats = int64_t{64} * 1024;

int64_t corner_count(const ir::Interpolate& op) {
  const int64_t neighbours = std::array{2, 1, 4}[static_cast<size_t>(op.filter)];
  int64_t count = 1;
  for (size_t axis = 0; axis < op.shape.size() && count <= Corners::max_count; ++axis) {
    count *= neighbours;
  }
  return count;
}

class InterpolateKernel {
 public:
  explicit InterpolateKernel(const ir::Interpolate& op)
      : how_{op.filter, op.surround, op.ruler}, corners_(corner_count(op)) {}

  // The scalars are an image's extents.
  void prepare(const Call& call) {
    const View& x = call.operands[0];
    channels_ = x.shape[1];
    pixels_ = x.shape[2];
    points_ = call.results[0].shape[2];
    const bool is_wide = channels_ >= fewest_vector_channels;
    const bool is_interleaved = is_wide && x.strides[1] == 1;
    const bool can_gather = std::abs(x.strides[2]) <= ir::longest_axis / pixels_;
    // Transposing an element costs about half as much as gathering one.
    const bool repays_copy = is_wide && 2 * points_ * corners_ >= pixels_;
    is_staged_ = !is_interleaved && (repays_copy || !can_gather);
    by_pixels_ = is_interleaved || is_staged_;
    if (!is_staged_) return;
    group_ = std::clamp<int64_t>(staged_floats / (channels_ * pixels_), 1, x.shape[0]);
    staging_.plan(sizeof(float), std::array{pixels_, channels_},
                  std::array{x.strides[2], x.strides[1]}, std::array<int64_t, 2>{channels_, 1},
                  call.threads);
  }

  void run(Call& call) const {
    const View& x = call.operands[0];
    const int64_t batch = x.shape[0];
    if (!is_staged_) return sample(call, {x.as<float>(), x.strides[0], x.strides[2]}, 0, batch);
    const int64_t size = channels_ * pixels_;
    auto* staged = reinterpret_cast<float*>(call.scratch(group_ * size * 4));
    for (int64_t first = 0; first < batch; first += group_) {
      const int64_t count = std::min(group_, batch - first);
      for (int64_t i = 0; i < count; ++i) {
        staging_.run(x.data + (first + i) * x.strides[0] * 4,
                     reinterpret_cast<std::byte*>(staged + i * size), *call.threads);
      }
      sample(call, {staged, size, channels_}, first, count);
    }
  }

 private:
  struct Images {
    const float* data;
    int64_t image_stride;
    int64_t pixel_stride;
  };

  // The images are those of the batch from `first` on.
  void sample(const Call& call, const Images& images, int64_t first, int64_t count) const {
    constexpr int64_t block = Corners::max_points;
    const int64_t blocks = (points_ + block - 1) / block;
    const int64_t work = std::min(points_, block) * corners_ * (channels_ + 8);
    for_ranges(*call.threads, count * blocks, work, [&](int64_t begin, int64_t end) {
      Corners corners;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = first + i / blocks;
        const int64_t point = i % blocks * block;
        find_corners(call, image, point, corners);
        const float* from = images.data + i / blocks * images.image_stride;
        float* out = call.results[0].as<float>() + image * channels_ * points_ + point;
        if (by_pixels_) {
          sample_pixels(from, images.pixel_stride, corners, out);
          continue;
        }
        for (int64_t channel = 0; channel < channels_; ++channel, out += points_) {
          routines_->sample_plane(from + channel * call.operands[0].strides[1], corners, out);
        }
      }
    });
  }

  void find_corners(const Call& call, int64_t image, int64_t point, Corners& corners) const {
    const int64_t count = corners.points = std::min(Corners::max_points, points_ - point);
    corners.count = 0;
    int64_t pitch = by_pixels_ ? 1 : call.operands[0].strides[2];
    std::array<float, Corners::max_points> coordinates;
    std::fill(coordinates.begin() + count, coordinates.end(), 0);
    for (size_t axis = call.scalars.size(); axis-- > 0; pitch *= call.scalars[axis]) {
      const View& given = call.operands[1 + axis];
      const int64_t step = given.strides[1];
      const float* from = given.as<float>() + image * given.strides[0] + point * step;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) coordinates[i] = from[i * step];
      routines_->add_axis(how_, coordinates.data(), static_cast<int32_t>(call.scalars[axis]),
                          static_cast<int32_t>(pitch), corners);
    }
  }

  void sample_pixels(const float* image, int64_t pitch, const Corners& corners, float* out) const {
    alignas(64) std::array<float, Corners::max_points * tile_channels> tile;
    for (int64_t first = 0; first < channels_; first += tile_channels) {
      const int64_t count = std::min(tile_channels, channels_ - first);
      routines_->sample_pixels(image + first, pitch, count, corners, tile.data());
      copy_matrix(sizeof(float), count, corners.points,
                  {reinterpret_cast<const std::byte*>(tile.data()), 1, count},
                  reinterpret_cast<std::byte*>(out + first * points_), points_);
    }
  }

  const BlendRoutines* routines_ = &blend_routines();
  Sampler how_;
  int64_t corners_;  // Of each point.
  int64_t channels_ = 0;
  int64_t pixels_ = 0;
  int64_t points_ = 0;
  bool by_pixels_ = false;  // Vectors hold channels.
  bool is_staged_ = false;  // Images are first copied with their channels together.
  int64_t group_ = 0;       // So many at a time.
  StridedCopy staging_;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Interpolate& op, const ir::Node& node) {
  const auto is_single = [](const ir::Value* value) { return value->dtype() == DType::f32; };
  if (!std::ranges::all_of(node.operands(), is_single) || corner_count(op) > Corners::max_count) {
    return {};
  }
  return make_kernel("interpolate", InterpolateKernel(op), {}, op.shape);
}

}  // namespace ringlet::cpu
