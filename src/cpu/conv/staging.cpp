#include "cpu/conv/staging.hpp"

#include "cpu/gemm/arithmetic.hpp"

namespace ringlet::cpu {
namespace {

constexpr int64_t elements_of_task = 1 << 14;  // About 5 µs.

}  // namespace

StagedImage::StagedImage(const runtime::View& image, int64_t before, int64_t width)
    : shape_(image.shape.begin(), image.shape.end()), before_(before) {
  shape_[shape_.size() - 2] = width;
}

int64_t StagedImage::bytes() const { return whole_lines(byte_count(DType::f32, shape_)); }

void StagedImage::copy(const runtime::View& image, float* to, ThreadPool& threads) const {
  const int64_t lines = element_count(DimsView(shape_).first(shape_.size() - 2));
  const int64_t length = element_count(DimsView(shape_).last(2));
  const int64_t tasks = std::min(lines, divide_up(lines * length, elements_of_task));
  threads.run(tasks, [&](int64_t task, int /*worker*/) {
    const Interval share = part_of(lines, tasks, task);
    for (int64_t line = share.begin; line < share.end; ++line) {
      copy_line(image, line, to + line * length);
    }
  });
}

void StagedImage::copy_line(const runtime::View& image, int64_t line, float* to) const {
  const size_t line_axis = shape_.size() - 2;
  int64_t origin = 0;
  for (size_t axis = line_axis; axis-- > 0; line /= shape_[axis]) {
    origin += line % shape_[axis] * image.strides[axis];
  }
  const int64_t width = shape_[line_axis];
  const int64_t channels = shape_.back();
  const int64_t first = std::clamp<int64_t>(before_, 0, width);
  const int64_t last = std::clamp(before_ + image.shape[line_axis], first, width);
  std::fill(to, to + first * channels, 0.0F);
  std::fill(to + last * channels, to + width * channels, 0.0F);
  const float* from = image.as<float>();
  const int64_t pixel_step = image.strides[line_axis];
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t start = origin + channel * image.strides.back() - before_ * pixel_step;
    for (int64_t pixel = first; pixel < last; ++pixel) {
      to[pixel * channels + channel] = from[start + pixel * pixel_step];
    }
  }
}

}  // namespace ringlet::cpu
