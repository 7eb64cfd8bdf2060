// A task transforms a band of patches. Then, for each strip of output channels, it transforms and
// multiplies the filters a chunk of input channels at a time, and transforms the sums back.
#include "cpu/products/winograd.hpp"

#include <limits>
#include <utility>

namespace ringlet::cpu {
namespace {

constexpr int64_t filter_taps = int64_t{filter_side} * filter_side;
// With these, a chunk of filters and a band's sums take about half of the smallest L2.
constexpr int64_t most_chunk_channels = 64;
constexpr int64_t most_band_patches = 66;

// The time to transform one channel of a patch or of its sums, and one filter, in units of the time
// to multiply one patch by one filter. Measured with bench/kernels.
constexpr double cost_of_patch = 8;
constexpr double cost_of_filter = 4;
constexpr double cost_of_waking = 4000;
constexpr int64_t tasks_of_thread = 8;  // Enough to even out threads of unequal speed.

double cost_of(int64_t patches, int64_t channels, int64_t columns) {
  const auto filters = static_cast<double>(round_up(channels, block_channels) * columns);
  return static_cast<double>(patches) *
             (filters + static_cast<double>(channels + columns) * cost_of_patch) +
         filters * cost_of_filter;
}

// Points an odd number of cache lines apart fall in different sets of the cache.
int64_t point_step(int64_t elements) {
  return (divide_up(elements, block_channels) | 1) * block_channels;
}

// Whether each member's pixels are evenly spaced over this axis and the later ones.
bool is_evenly_spaced(const std::vector<Stream>& members, size_t axis, int64_t later_pixels) {
  return std::ranges::all_of(members, [&](const Stream& member) {
    return member.steps[axis] == member.steps.back() * later_pixels;
  });
}

}  // namespace

bool Winograd::suits(const std::vector<Windows::Axis>& axes, int64_t channels, int64_t columns,
                     const std::vector<Stream>& members) {
  const auto is_three_wide = [](const Windows::Axis& axis) {
    return axis.stride == 1 && axis.shifts.size() == filter_side &&
           axis.shifts[1] == axis.shifts[0] + 1;
  };
  if (axes.size() != 3 || !is_three_wide(axes[1]) || !is_three_wide(axes[2]) ||
      std::min(channels, columns) < block_channels ||
      !is_evenly_spaced(members, 1, axes[2].outputs)) {
    return false;
  }
  const int64_t patches = axes[0].outputs * divide_up(axes[1].outputs, result_side) *
                          divide_up(axes[2].outputs, result_side);
  const int64_t pixels = axes[0].outputs * axes[1].outputs * axes[2].outputs;
  return cost_of(patches, channels, round_up(columns, winograd_kernels().strip_width)) *
             patch_points <
         static_cast<double>(pixels * filter_taps) * static_cast<double>(channels * columns);
}

Winograd::Winograd(std::vector<Windows::Axis> axes, const Panels& filters,
                   std::vector<Stream> members, int threads)
    : axes_(std::move(axes)),
      filters_(filters),
      members_(std::move(members)),
      threads_(threads),
      channels_(filters.rows / filter_taps),
      zeros_(channels_),
      patches_across_(divide_up(axes_[2].outputs, result_side)),
      patches_of_image_(patches_across_ * divide_up(axes_[1].outputs, result_side)),
      runs_(is_evenly_spaced(members_, 0, axes_[1].outputs * axes_[2].outputs) ? 1
                                                                               : axes_[0].outputs),
      patches_of_run_(patches_of_image_ * axes_[0].outputs / runs_),
      chunk_channels_(round_up(even_size(channels_, most_chunk_channels), block_channels)) {
  choose_shares();
  const int64_t band = divide_up(patches_of_run_, bands_);
  patches_step_ = point_step(band * chunk_channels_);
  filters_step_ = point_step(chunk_channels_ * kernels_->strip_width);
  sums_of_point_ = band * kernels_->strip_width;
  const int64_t chunks = divide_up(channels_, chunk_channels_);
  worker_bytes_ =
      ((chunks * patches_step_ + sums_of_point_) * patch_points + filters_step_ * patch_side) *
          float_bytes +
      whole_lines(std::ssize(members_) * int64_t{sizeof(Strided)}) + line_bytes;
}

// Each band transforms the filters again, and each part of the columns the patches.
void Winograd::choose_shares() {
  const int64_t strips = divide_up(filters_.columns, kernels_->strip_width);
  const int64_t least_bands = divide_up(patches_of_run_, most_band_patches);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t parts = 1; parts <= std::min<int64_t>(strips, threads_); ++parts) {
    const int64_t filling = round_up(runs_ * least_bands * parts, threads_) / (runs_ * parts);
    for (const int64_t bands : {least_bands, std::min(filling, patches_of_run_)}) {
      const int64_t tasks = runs_ * bands * parts;
      const double time = static_cast<double>(divide_up(tasks, threads_)) *
                              cost_of(divide_up(patches_of_run_, bands), channels_,
                                      divide_up(strips, parts) * kernels_->strip_width) +
                          (tasks > 1 ? cost_of_waking : 0);
      if (time >= best) continue;
      best = time;
      bands_ = bands;
      column_parts_ = parts;
    }
  }
  // A thread transforms a band once however many of its tasks it takes, so smaller ones cost
  // nothing until another thread steals them.
  if (best < cost_of_waking * tasks_of_thread || threads_ == 1) return;
  const int64_t slices = divide_up(threads_ * tasks_of_thread, runs_ * bands_ * column_parts_);
  column_parts_ = std::min(column_parts_ * slices, strips);
}

class Winograd::Worker {
 public:
  Worker(const Winograd& plan, const std::byte* filters, const Output& output, std::byte* scratch,
         int64_t run, Interval band)
      : plan_(plan),
        kernels_(*plan.kernels_),
        packed_(filters),
        output_(output),
        run_(run),
        band_(band),
        patches_(reinterpret_cast<float*>(scratch)),
        filters_(patches_of(divide_up(plan.channels_, plan.chunk_channels_))),
        sums_(filters_ + patch_side * plan.filters_step_),
        corner_(reinterpret_cast<Strided*>(sums_ + patch_points * plan.sums_of_point_)) {}

  // The scratch may still hold the band, if this thread's last task had the same one.
  void run(const float* image, Interval columns, bool is_transformed) {
    for (int64_t i = 0; i < band_.size(); ++i) places_[i] = place_of(band_.begin + i);
    if (!is_transformed) transform_band(image);
    for (int64_t column = columns.begin; column < columns.end; column += kernels_.strip_width) {
      const int64_t end = std::min(column + kernels_.strip_width, columns.end);
      aim_at_strip({column, end});
      for (int64_t first = 0; first < plan_.channels_; first += plan_.chunk_channels_) {
        const int64_t next = first + plan_.chunk_channels_;
        multiply_chunk(first, filter_block(column, first),
                       next < plan_.channels_
                           ? filter_block(column, next)
                           : filter_block(end < plan_.filters_.columns ? end : 0, 0));
      }
      store_strip();
    }
    if (output_.needs_completion()) complete(columns);
  }

 private:
  // Where a patch's results start, and how many of them there are.
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
    int64_t row;  // The pixel's number within the run.
    int height;
    int width;
  };

  Place place_of(int64_t patch) const {
    const int64_t height = plan_.axes_[1].outputs;
    const int64_t width = plan_.axes_[2].outputs;
    const int64_t image = patch / plan_.patches_of_image_;
    const int64_t y = patch % plan_.patches_of_image_ / plan_.patches_across_ * result_side;
    const int64_t x = patch % plan_.patches_across_ * result_side;
    return {run_ + image,
            y,
            x,
            (image * height + y) * width + x,
            static_cast<int>(std::min<int64_t>(result_side, height - y)),
            static_cast<int>(std::min<int64_t>(result_side, width - x))};
  }

  float* patches_of(int64_t chunk) const {
    return patches_ + chunk * patch_points * plan_.patches_step_;
  }

  // Calls `visit(first, count)` for groups of nearly equal size.
  template <class Visit>
  void each_group(const Visit& visit) const {
    for (int64_t group = 0, first = 0; group < groups_; ++group) {
      const int count = group_size_ + (group < larger_groups_ ? 1 : 0);
      visit(first, count);
      first += count;
    }
  }

  std::array<const float*, patch_points> pixels_of(const float* image, const Place& place) const {
    const Windows::Axis& down = plan_.axes_[1];
    const Windows::Axis& across = plan_.axes_[2];
    std::array<const float*, patch_points> pixels;
    pixels.fill(plan_.zeros_.data());
    const int64_t top = place.y + down.shifts[0];
    const int64_t left = place.x + across.shifts[0];
    const int64_t bottom = std::min(top + place.height + filter_side - 1, down.pixels);
    const int64_t right = std::min(left + place.width + filter_side - 1, across.pixels);
    for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y) {
      const int64_t line = place.image * plan_.axes_[0].pixel_step + y * down.pixel_step;
      for (int64_t x = std::max<int64_t>(left, 0); x < right; ++x) {
        pixels[(y - top) * patch_side + x - left] = image + line + x * across.pixel_step;
      }
    }
    return pixels;
  }

  void transform_band(const float* image) const {
    each_group([&](int64_t first_patch, int count) {
      for (int member = 0; member < count; ++member) {
        const auto pixels = pixels_of(image, places_[first_patch + member]);
        for (int64_t chunk = 0; chunk * plan_.chunk_channels_ < plan_.channels_; ++chunk) {
          const int64_t first = chunk * plan_.chunk_channels_;
          const int64_t channels = std::min(plan_.chunk_channels_, plan_.channels_ - first);
          float* to = patches_of(chunk) + first_patch * round_up(channels, block_channels) +
                      member * block_channels;
          kernels_.transform_patch(pixels.data(), first, channels, {to, plan_.patches_step_},
                                   count * block_channels);
        }
      }
    });
  }

  FilterBlock filter_block(int64_t column, int64_t first) const {
    const Panels& panels = plan_.filters_;
    const int64_t offset =
        column / panels.width * panels.panel_step() + first * panels.width + column % panels.width;
    return {packed_ + offset * packed_size_, panels.storage, plan_.channels_ * panels.width,
            std::min(plan_.chunk_channels_, plan_.channels_ - first)};
  }

  // Fetches one point's share of the filters that come next.
  void prefetch(const FilterBlock& next, int point) const {
    constexpr int64_t shares = patch_points / filter_taps;
    const int64_t tap = point / shares * next.tap_step;
    const Interval rows = part_of(next.channels, shares, point % shares);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      prefetch_strip(next.data + (tap + row * plan_.filters_.width) * packed_size_, packed_size_);
    }
  }

  // Fetches one point's share of the strip's results, and of the residuals that are added to them.
  void prefetch_results(int point) const {
    const Interval patches = part_of(band_.size(), patch_points, point);
    const auto fetch = [&](const Addend& matrix) {
      if (matrix.row_step == 0) return;
      for (const Place& place : std::span(places_).subspan(patches.begin, patches.size())) {
        for (int64_t y = 0; y < place.height; ++y) {
          const float* pixel =
              matrix.data + (place.row + y * plan_.axes_[2].outputs) * matrix.row_step;
          for (int x = 0; x < place.width; ++x)
            prefetch_strip(pixel + x * matrix.row_step, float_bytes);
        }
      }
    };
    fetch({tile_.c, tile_.c_row_step});
    for (const Addend& addend : finish_.addends) fetch(addend);
  }

  void prefetch_strip(const void* row, int64_t element_size) const {
    for (int64_t byte = 0; byte < kernels_.strip_width * element_size; byte += line_bytes) {
      __builtin_prefetch(static_cast<const std::byte*>(row) + byte, 0, 2);
    }
  }

  void multiply_chunk(int64_t first, const FilterBlock& block, const FilterBlock& next) const {
    const int64_t blocks = divide_up(block.channels, block_channels);
    const float* patches = patches_of(first / plan_.chunk_channels_);
    for (int point = 0; point < patch_points; ++point) {
      if (point % patch_side == 0) {
        kernels_.transform_filters(block, point / patch_side, {filters_, plan_.filters_step_});
      }
      prefetch(next, point);
      if (first == 0) prefetch_results(point);
      each_group([&](int64_t patch, int count) {
        kernels_.multiply(count, blocks,
                          patches + point * plan_.patches_step_ + patch * blocks * block_channels,
                          filters_ + point % patch_side * plan_.filters_step_,
                          sums_ + (patch * patch_points + point) * kernels_.strip_width, first > 0);
      });
    }
  }

  void move_corner(int64_t row, int64_t column) const {
    for (size_t i = 0; i < plan_.members_.size(); ++i) {
      const Stream& member = plan_.members_[i];
      const int64_t offset =
          run_ * member.steps[0] + row * member.steps.back() + column * member.column_step;
      corner_[i] = output_.locate(i, offset, member.steps.back(), member.column_step);
    }
  }

  void aim_at_strip(Interval columns) {
    move_corner(0, columns.begin);
    finish_ = output_.finish_at(corner_);
    tile_ = {.columns = columns.size(),
             .c = Output::sums_at(corner_),
             .c_row_step = corner_[0].row,
             .finish = &finish_};
  }

  void store_strip() const {
    for (int64_t patch = 0; patch < band_.size(); ++patch) {
      const Place& place = places_[patch];
      kernels_.transform_sums(sums_ + patch * patch_points * kernels_.strip_width, tile_, place.row,
                              plan_.axes_[2].outputs, place.height, place.width);
    }
  }

  // Takes the patches that lie side by side together, a line of pixels at a time.
  void complete(Interval columns) const {
    const int64_t width = plan_.axes_[2].outputs;
    for (int64_t patch = band_.begin; patch < band_.end;) {
      const Place& place = places_[patch - band_.begin];
      const int64_t pixels = std::min((band_.end - patch) * result_side, width - place.x);
      for (int line = 0; line < place.height; ++line) {
        move_corner(place.row + line * width, columns.begin);
        output_.complete(corner_, pixels, columns.size());
      }
      patch += divide_up(pixels, result_side);
    }
  }

  const Winograd& plan_;
  const WinogradKernels& kernels_;
  const std::byte* packed_;
  int64_t packed_size_ = size_of(plan_.filters_.storage);
  const Output& output_;
  int64_t run_;
  Interval band_;
  int64_t groups_ = divide_up(band_.size(), kernels_.group_patches);
  int group_size_ = static_cast<int>(band_.size() / groups_);
  int64_t larger_groups_ = band_.size() % groups_;
  float* patches_;
  float* filters_;
  float* sums_;
  Strided* corner_;
  std::array<Place, most_band_patches> places_;
  Finish finish_;
  Tile tile_;
};

void Winograd::run(const float* image, const std::byte* filters, const Output& output,
                   std::byte* scratch, ThreadPool& threads) const {
  const auto last_band = [&](int thread) -> int64_t& {
    return *reinterpret_cast<int64_t*>(scratch + (thread + 1) * worker_bytes_ - line_bytes);
  };
  for (int thread = 0; thread < threads_; ++thread) last_band(thread) = -1;
  threads.run(runs_ * bands_ * column_parts_, [&](int64_t task, int thread) {
    const int64_t band = task / column_parts_;
    Worker worker(*this, filters, output, scratch + thread * worker_bytes_, band / bands_,
                  part_of(patches_of_run_, bands_, band % bands_));
    worker.run(
        image,
        part_of(filters_.columns, column_parts_, task % column_parts_, kernels_->strip_width),
        std::exchange(last_band(thread), band) == band);
  });
}

}  // namespace ringlet::cpu
