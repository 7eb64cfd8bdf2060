// The choices that a Winograd convolution makes once for each shape.
#include <limits>

#include "cpu/products/winograd.hpp"

namespace ringlet::cpu {
namespace {

// The time to transform one point of a patch or of its sums, and of a filter, in multiply-adds.
// Measured with bench/kernels.
constexpr double cost_of_patch = 8;
constexpr double cost_of_filter = 3;
constexpr double cost_of_waking = 150e3;
// The direct sum is the more accurate, and on some processors passes the multiply-add peak.
constexpr double least_gain = 1.25;
constexpr int64_t tasks_of_thread = 8;  // Enough to even out threads of unequal speed.

// Points an odd number of cache lines apart fall in different sets of the cache.
int64_t point_step(int64_t elements) {
  return (divide_up(elements, block_channels) | 1) * block_channels;
}

// Whether each member's pixels are evenly spaced over this axis and the later ones.
bool is_evenly_spaced(const std::vector<Windows::Axis>& axes, const std::vector<Stream>& members,
                      size_t first) {
  return std::ranges::all_of(members, [&](const Stream& member) {
    int64_t step = member.steps.back();
    for (size_t axis = axes.size(); axis-- > first; step *= axes[axis].outputs) {
      if (axes[axis].outputs > 1 && member.steps[axis] != step) return false;
    }
    return true;
  });
}

}  // namespace

std::optional<Winograd> Winograd::plan(const std::vector<Windows::Axis>& axes,
                                       const Filters& filters, const std::vector<Stream>& members,
                                       int threads) {
  if (std::min(filters.channels, filters.panels.columns) < block_channels ||
      !is_evenly_spaced(axes, members, 1)) {
    return std::nullopt;
  }
  double least = static_cast<double>(filters.channels * filters.panels.columns) / least_gain;
  for (const Windows::Axis& axis : axes) {
    least *= static_cast<double>(axis.outputs * std::ssize(axis.shifts));
  }
  std::optional<Winograd> best;
  for (Patchwork& patchwork : Patchwork::all_for(axes)) {
    Winograd plan(std::move(patchwork), filters, members, axes[0].outputs,
                  is_evenly_spaced(axes, members, 0), threads);
    // The choice must not depend on the threads, or their number would change the results.
    const int64_t bands = divide_up(plan.patches_of_run_, most_band_patches);
    const double cost =
        plan.cost_of(divide_up(plan.patches_of_run_, bands), filters.panels.columns) *
        static_cast<double>(bands * plan.runs_);
    if (cost >= least) continue;
    least = cost;
    best = std::move(plan);
  }
  if (best) {
    best->choose_shares();
    best->lay_out_scratch();
  }
  return best;
}

Winograd::Winograd(Patchwork patchwork, const Filters& filters, std::vector<Stream> members,
                   int64_t images, bool joins_images, int threads)
    : patchwork_(std::move(patchwork)),
      filters_(filters),
      members_(std::move(members)),
      threads_(threads),
      zeros_(filters.channels),
      blocks_of_layer_(divide_up(filters.channels, block_channels)),
      blocks_(blocks_of_layer_ * std::ssize(patchwork_.layers())),
      runs_(joins_images ? 1 : images),
      patches_of_run_(patchwork_.patches_of_image() * images / runs_) {}

// Of one task.
double Winograd::cost_of(int64_t patches, int64_t columns) const {
  const auto depth = static_cast<double>(blocks_ * block_channels);
  const auto width = static_cast<double>(round_up(columns, kernels_->strip_width));
  const double points = patchwork_.points();
  return static_cast<double>(patches) * (patchwork_.needed_points() * depth * width +
                                         points * (depth + width) * cost_of_patch) +
         points * depth * width * cost_of_filter;
}

// Each band transforms the filters again, and each part of the columns the patches.
void Winograd::choose_shares() {
  const int64_t strips = divide_up(filters_.panels.columns, kernels_->strip_width);
  const int64_t least_bands = divide_up(patches_of_run_, most_band_patches);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t parts = 1; parts <= std::min<int64_t>(strips, threads_); ++parts) {
    const int64_t filling = round_up(runs_ * least_bands * parts, threads_) / (runs_ * parts);
    for (const int64_t bands : {least_bands, std::min(filling, patches_of_run_)}) {
      const int64_t tasks = runs_ * bands * parts;
      const double time = static_cast<double>(divide_up(tasks, threads_)) *
                              cost_of(divide_up(patches_of_run_, bands),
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

void Winograd::lay_out_scratch() {
  const int64_t points = patchwork_.points();
  const int64_t width = kernels_->strip_width;
  // The two chunks of filters take two fifths of L2. A shorter one is not worth its sums' trip.
  const int64_t fitting = cache_bytes() / 5 / (points * block_channels * width * float_bytes);
  chunk_blocks_ = even_size(blocks_, std::clamp<int64_t>(fitting, 2, 8));
  const int64_t band = divide_up(patches_of_run_, bands_);
  groups_ = divide_up(band, kernels_->group_patches);
  const int64_t chunks = divide_up(blocks_, chunk_blocks_);
  const int64_t group = divide_up(band, groups_);
  patches_step_ = point_step(group * chunk_blocks_ * block_channels);
  filters_step_ = point_step(chunk_blocks_ * block_channels * width);
  sums_step_ = point_step(points * width);
  filters_offset_ = chunks * groups_ * points * patches_step_;
  sums_offset_ = filters_offset_ + 2 * points * filters_step_;
  corner_offset_ = sums_offset_ + (chunks > 1 ? band : group) * sums_step_;
  worker_bytes_ = corner_offset_ * float_bytes +
                  whole_lines(std::ssize(members_) * int64_t{sizeof(Strided)}) + line_bytes;
}

}  // namespace ringlet::cpu
