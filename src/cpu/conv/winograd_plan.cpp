// The choices that a Winograd convolution makes once for each shape.
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/conv/winograd.hpp"

namespace ringlet::cpu {
namespace {

// The time to transform one point of a patch or of its sums, and of a filter, in multiply-adds.
// Measured with bench/kernels.
constexpr double cost_of_patch = 8;
constexpr double cost_of_filter = 3;
constexpr double cost_of_wide_filter = 8;  // With AVX-512, each point is a line written to L2.
constexpr double cost_of_waking = 150e3;
// The direct sum is the more accurate, and on some processors passes the multiply-add peak.
constexpr double min_gain = 1.25;
constexpr int64_t tasks_of_thread = 8;  // Enough to even out threads of unequal speed.

// A short value is a multiple of one over this. Trained weights are not, even in bfloat16.
constexpr float short_denominator = 256;

bool is_short(float weight) {
  return weight * short_denominator == std::trunc(weight * short_denominator);
}

// Points an odd number of cache lines apart fall in different sets of the cache.
int64_t point_step(int64_t elements) {
  return (divide_up(elements, block_channels) | 1) * block_channels;
}

// Whether each operand's pixels are evenly spaced over this axis and the later ones.
bool is_evenly_spaced(const std::vector<Windows::Axis>& axes, const std::vector<Indexing>& operands,
                      size_t first) {
  return std::ranges::all_of(operands, [&](const Indexing& operand) {
    int64_t step = operand.steps.back();
    for (size_t axis = axes.size(); axis-- > first; step *= axes[axis].outputs) {
      if (axes[axis].outputs > 1 && operand.steps[axis] != step) return false;
    }
    return true;
  });
}

}  // namespace

std::optional<Winograd> Winograd::plan(const std::vector<Windows::Axis>& axes,
                                       const Filters& filters,
                                       const std::vector<Indexing>& operands, int threads) {
  if (std::min(filters.channels, filters.panels.columns) < block_channels ||
      !is_evenly_spaced(axes, operands, 1)) {
    return std::nullopt;
  }
  double least = static_cast<double>(filters.channels * filters.panels.columns) / min_gain;
  for (const Windows::Axis& axis : axes) {
    least *= static_cast<double>(axis.outputs * std::ssize(axis.shifts));
  }
  std::optional<Winograd> best;
  for (WinogradTiles& tiles : WinogradTiles::all_for(axes)) {
    Winograd plan(std::move(tiles), filters, operands, axes[0].outputs,
                  is_evenly_spaced(axes, operands, 0), threads);
    // The choice must not depend on the threads, or their number would change the results.
    const int64_t bands = divide_up(plan.patches_of_run_, max_band_patches);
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

Winograd::Winograd(WinogradTiles tiles, const Filters& filters, std::vector<Indexing> operands,
                   int64_t images, bool joins_images, int threads)
    : tiles_(std::move(tiles)),
      filters_(filters),
      operands_(std::move(operands)),
      threads_(threads),
      zeros_(filters.channels),
      blocks_of_layer_(divide_up(filters.channels, block_channels)),
      blocks_(blocks_of_layer_ * std::ssize(tiles_.layers())),
      runs_(joins_images ? 1 : images),
      patches_of_run_(tiles_.patches_of_image() * images / runs_) {}

const std::byte* Winograd::weight_at(const std::byte* filters, int64_t row, int64_t column) const {
  const Panels& panels = filters_.panels;
  const int64_t offset = column / panels.width * panels.panel_step +
                         (filters_.first_row + row) * panels.width + column % panels.width;
  return filters + offset * size_of(panels.storage);
}

// The first row or two of a panel rule out all its filters, but for any that are all zeros.
bool Winograd::suits(const std::byte* filters) const {
  const Panels& panels = filters_.panels;
  const int64_t rows = tiles_.taps() * filters_.channels;
  for (int64_t left = 0; left < panels.columns; left += panels.width) {
    const int64_t count = std::min(panels.width, panels.columns - left);
    uint64_t only_short = ~uint64_t{0} >> (64 - count);  // A bit for each filter.
    uint64_t not_zero = 0;
    for (int64_t row = 0; row < rows && only_short != 0; ++row) {
      std::array<float, widest_panel> weights;
      const std::byte* stored = weight_at(filters, row, left);
      if (panels.storage == DType::f32) {
        std::memcpy(weights.data(), stored, count * float_bytes);
      } else {
        microkernels().widen(stored, panels.width, panels.storage, weights.data());
      }
      for (uint64_t rest = only_short; rest != 0; rest &= rest - 1) {
        const int column = std::countr_zero(rest);
        if (weights[column] == 0) continue;
        not_zero |= uint64_t{1} << column;
        if (!is_short(weights[column])) only_short ^= uint64_t{1} << column;
      }
    }
    if ((only_short & not_zero) != 0) return false;
  }
  return true;
}

// Of one task.
double Winograd::cost_of(int64_t patches, int64_t columns) const {
  const auto depth = static_cast<double>(blocks_ * block_channels);
  const auto width = static_cast<double>(round_up(columns, kernels_->strip_width));
  const double points = tiles_.points();
  return static_cast<double>(patches) *
             (tiles_.needed_points() * depth * width + points * (depth + width) * cost_of_patch) +
         points * depth * width *
             (kernels_->strip_width == widest_strip ? cost_of_wide_filter : cost_of_filter);
}

// Each band transforms the filters again, and each part of the columns the patches.
void Winograd::choose_shares() {
  const int64_t strips = divide_up(filters_.panels.columns, kernels_->strip_width);
  const int64_t min_bands = divide_up(patches_of_run_, max_band_patches);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t parts = 1; parts <= std::min<int64_t>(strips, threads_); ++parts) {
    const int64_t filling = round_up(runs_ * min_bands * parts, threads_) / (runs_ * parts);
    for (const int64_t bands : {min_bands, std::min(filling, patches_of_run_)}) {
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
  const int64_t points = tiles_.points();
  const int64_t width = kernels_->strip_width;
  // The two chunks of filters take two fifths of L2, unless too short to repay their sums' trip.
  const int64_t fitting = cache_bytes() / 5 / (points * block_channels * width * float_bytes);
  const int64_t shortest = width == widest_strip ? 4 : 2;
  chunk_blocks_ = even_size(blocks_, std::clamp<int64_t>(fitting, shortest, 8));
  const int64_t band = divide_up(patches_of_run_, bands_);
  groups_ = divide_up(band, kernels_->group_patches);
  const int64_t chunks = divide_up(blocks_, chunk_blocks_);
  const int64_t group = divide_up(band, groups_);
  patches_step_ = point_step(group * chunk_blocks_ * block_channels);
  filters_step_ = point_step(chunk_blocks_ * block_channels * width);
  sums_step_ = point_step(points * width);
  filters_offset_ = chunks * groups_ * points * patches_step_;
  sums_offset_ = filters_offset_ + 2 * points * filters_step_;
  largest_offset_ = sums_offset_ + (chunks > 1 ? band : group) * sums_step_;
  pointers_offset_ = largest_offset_ + round_up(band, block_channels);
  worker_bytes_ = pointers_offset_ * float_bytes +
                  whole_lines(std::ssize(operands_) * int64_t{sizeof(Strided)}) + line_bytes;
}

}  // namespace ringlet::cpu
