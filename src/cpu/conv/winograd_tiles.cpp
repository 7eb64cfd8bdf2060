#include "cpu/conv/winograd_tiles.hpp"

namespace ringlet::cpu {
namespace {

bool has_lines(const Windows::Axis& axis) { return axis.stride == 1 && axis.shifts.size() > 1; }

bool is_three_wide(const Windows::Axis& axis) {
  return axis.stride == 1 && axis.shifts.size() == filter_side &&
         axis.shifts[1] == axis.shifts[0] + 1;
}

}  // namespace

std::vector<WinogradTiles> WinogradTiles::all_for(const std::vector<Windows::Axis>& axes) {
  std::vector<WinogradTiles> all;
  const auto has_no_taps = [](const Windows::Axis& axis) { return axis.shifts.empty(); };
  if (axes.size() > max_axes || std::ranges::any_of(axes, has_no_taps)) return all;
  if (axes.size() == 3 && is_three_wide(axes[1]) && is_three_wide(axes[2]))
    all.push_back({axes, 0});
  for (size_t axis = axes.size() - 1; axis > 0; --axis) {
    if (has_lines(axes[axis])) all.push_back({axes, axis});
  }
  return all;
}

WinogradTiles::WinogradTiles(std::vector<Windows::Axis> axes, size_t along)
    : axes_(std::move(axes)), along_(along) {
  for (size_t axis = 0; axis < axes_.size(); ++axis) cut(axis, 1, 1);
  list_taps();
  if (!is_square()) {
    cut_lines();
    return;
  }
  cut(1, result_side, 1);
  cut(2, result_side, 1);
  gap_ = axes_[2].outputs;
  layers_.push_back({{0, axes_[1].shifts[0], axes_[2].shifts[0]}, 0, filter_side});
}

void WinogradTiles::list_taps() {
  int64_t taps = 1;
  for (const Windows::Axis& axis : axes_) taps *= std::ssize(axis.shifts);
  tap_shifts_.resize(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    size_t rest = tap;
    for (size_t axis = axes_.size(); axis-- > 0; rest /= axes_[axis].shifts.size()) {
      tap_shifts_[tap][axis] = axes_[axis].shifts[rest % axes_[axis].shifts.size()];
    }
  }
}

void WinogradTiles::cut(size_t axis, int64_t results, int64_t spacing) {
  const int64_t outputs = axes_[axis].outputs;
  const int64_t span = results * spacing;
  cuts_[axis] = {results, spacing, outputs / span * spacing + std::min(spacing, outputs % span)};
}

void WinogradTiles::cut_lines() {
  const Dims& shifts = axes_[along_].shifts;
  const int64_t taps = std::ssize(shifts);
  const bool falls = shifts[1] < shifts[0];
  const auto pieces = [&](int64_t side) { return divide_up(taps, side); };
  side_ = static_cast<int>(even_size(taps, max_line_taps));
  // Shorter pieces give five results rather than four, which may repay there being more of them.
  if (side_ == max_line_taps && pieces(side_ - 1) * 4 < pieces(side_) * 5) --side_;
  cut(along_, line_points + 1 - side_, std::abs(shifts[1] - shifts[0]));
  gap_ = cuts_[along_].spacing;

  layers_.push_back({});
  int64_t period = 1;
  for (size_t axis = axes_.size(); axis-- > 0; period *= std::ssize(axes_[axis].shifts)) {
    const Dims& own = axes_[axis].shifts;
    if (axis > along_) gap_ *= axes_[axis].outputs;
    if (axis == along_) tap_step_ = falls ? -period : period;
    std::vector<Layer> more;
    for (int64_t done = 0; done < std::ssize(own); done += axis == along_ ? side_ : 1) {
      const int64_t tap = axis == along_ && falls ? taps - 1 - done : done;
      for (Layer layer : layers_) {
        layer.shifts[axis] = own[tap];
        layer.first_tap += tap * period;
        if (axis == along_) layer.taps = static_cast<int>(std::min<int64_t>(side_, taps - done));
        more.push_back(layer);
      }
    }
    layers_ = std::move(more);
  }
}

int64_t WinogradTiles::patches_of_image() const {
  int64_t count = 1;
  for (size_t axis = 1; axis < axes_.size(); ++axis) count *= cuts_[axis].patches;
  return count;
}

double WinogradTiles::needed_points() const {
  if (!is_square()) return line_points;
  // Along an axis, each patch has two more points than results.
  const auto mean = [&](size_t axis) {
    return static_cast<double>(axes_[axis].outputs) / static_cast<double>(cuts_[axis].patches) +
           filter_side - 1;
  };
  return mean(1) * mean(2);
}

WinogradTiles::Patch WinogradTiles::patch(int64_t index) const {
  Patch patch{.results = {.row = 0, .gap = gap_}};
  std::array<int, max_axes> counts{};
  int64_t later_rows = 1;
  for (size_t axis = axes_.size(); axis-- > 0; later_rows *= axes_[axis].outputs) {
    const auto [results, spacing, patches] = cuts_[axis];
    int64_t first = axis > 0 ? index % patches : index;
    if (axis > 0) index /= patches;
    if (results > 1) {
      first = first / spacing * results * spacing + first % spacing;
      counts[axis] =
          static_cast<int>(std::min(results, divide_up(axes_[axis].outputs - first, spacing)));
    }
    patch.first[axis] = first;
    patch.results.row += first * later_rows;
  }
  patch.results.height = counts[is_square() ? 1 : along_];
  patch.results.width = is_square() ? counts[2] : 1;
  patch.points = is_square() ? 0 : (1U << line_points) - 1;
  for (int y = 0; is_square() && y < patch_side; ++y) {
    if ((points_for(counts[1]) >> y & 1) == 0) continue;
    patch.points |= uint64_t{points_for(counts[2])} << (y * patch_side);
  }
  return patch;
}

void WinogradTiles::find_pixels(const Patch& patch, const Layer& layer, const float* image,
                                const float* zeros, const float** pixels) const {
  std::fill_n(pixels, points(), zeros);
  int64_t origin = 0;
  Position first{};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    first[axis] = patch.first[axis] * axes_[axis].stride + layer.shifts[axis];
    if (cuts_[axis].results > 1) continue;
    if (first[axis] < 0 || first[axis] >= axes_[axis].pixels) return;
    origin += first[axis] * axes_[axis].pixel_step;
  }
  const auto each_pixel = [&](size_t axis, int results, const auto& visit) {
    for (int i = 0; i < results + layer.taps - 1; ++i) {
      const int64_t pixel = first[axis] + i * cuts_[axis].spacing;
      if (pixel >= 0 && pixel < axes_[axis].pixels) visit(i, pixel * axes_[axis].pixel_step);
    }
  };
  if (!is_square()) {
    each_pixel(along_, patch.results.height,
               [&](int i, int64_t offset) { pixels[i] = image + origin + offset; });
    return;
  }
  each_pixel(1, patch.results.height, [&](int y, int64_t line) {
    each_pixel(2, patch.results.width, [&](int x, int64_t offset) {
      pixels[y * patch_side + x] = image + origin + line + offset;
    });
  });
}

WinogradTiles::Position WinogradTiles::position_of(const Patch& patch, int result) const {
  Position position = patch.first;
  if (is_square()) {
    position[1] += result / patch.results.width;
    position[2] += result % patch.results.width;
  } else {
    position[along_] += result * cuts_[along_].spacing;
  }
  return position;
}

const float* WinogradTiles::pixel_at(const Position& result, int64_t tap, const float* image,
                                     const float* zeros) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const int64_t pixel = result[axis] * axes_[axis].stride + tap_shifts_[tap][axis];
    if (pixel < 0 || pixel >= axes_[axis].pixels) return zeros;
    offset += pixel * axes_[axis].pixel_step;
  }
  return image + offset;
}

}  // namespace ringlet::cpu
