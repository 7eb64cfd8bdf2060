// A task transforms a band of patches. Then, for each strip of output channels, it multiplies them
// by the filters a chunk of input channels at a time, and transforms the sums back.
//
// The multiplying leaves memory idle. So between points, a few rows of the next chunk's filters
// are transformed, and the results that are about to be written are fetched.
#include "cpu/conv/winograd.hpp"

#include <bit>
#include <utility>

namespace ringlet::cpu {

class Winograd::Worker {
 public:
  Worker(const Winograd& plan, const float* image, const std::byte* filters, const Output& output,
         std::byte* scratch, int64_t run, Interval band)
      : plan_(plan),
        tiles_(plan.tiles_),
        kernels_(*plan.kernels_),
        image_(image),
        packed_(filters),
        output_(output),
        run_(run),
        band_(band),
        scratch_(reinterpret_cast<float*>(scratch)),
        pointers_(reinterpret_cast<Strided*>(scratch_ + plan.pointers_offset_)) {
    list_patches();
  }

  // The scratch may still hold the band, if this thread's last task had the same one.
  void run(Interval columns, bool is_transformed) {
    if (!is_transformed) transform_band();
    start_filters(columns.begin, 0);
    for (int64_t column = columns.begin; column < columns.end; column += kernels_.strip_width) {
      const int64_t end = std::min(column + kernels_.strip_width, columns.end);
      aim_at_strip({column, end});
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        transform_filters(next_.end - next_.row);
        const float* filters = next_.points;
        if (chunk + 1 < chunks_) {
          start_filters(column, chunk + 1);
        } else if (end < columns.end) {
          start_filters(end, 0);
        }
        multiply_chunk(chunk, filters);
      }
    }
    if (output_.needs_completion()) complete(columns);
  }

 private:
  using Patch = WinogradTiles::Patch;

  // The chunk of filters that is being transformed. Rows are counted through all the blocks.
  struct NextFilters {
    const std::byte* strip = nullptr;
    float* points = nullptr;
    int64_t first = 0;
    int64_t row = 0;
    int64_t end = 0;
  };

  // Rows are counted within the run.
  Patch patch_at(int64_t index) const {
    Patch patch = tiles_.patch(index);
    patch.first[0] += run_;
    return patch;
  }

  // In the order bottom edge, inside, right edge, corner, those that need a point are together.
  void list_patches() {
    const auto patches = std::span(patches_).first(band_.size());
    for (int64_t i = 0; i < band_.size(); ++i) patches[i] = patch_at(band_.begin + i);
    if (!tiles_.is_square()) return;
    std::ranges::sort(patches, {}, [](const Patch& patch) {
      const bool is_low = patch.results.height < result_side;
      const bool is_narrow = patch.results.width < result_side;
      return std::pair(is_narrow ? 2 + int{is_low} : 1 - int{is_low}, patch.results.row);
    });
  }

  Interval group_at(int64_t group) const { return part_of(band_.size(), groups_, group); }
  Interval blocks_of(int64_t chunk) const {
    return {chunk * plan_.chunk_blocks_,
            std::min((chunk + 1) * plan_.chunk_blocks_, plan_.blocks_)};
  }
  float* points_of(int64_t chunk, int64_t group) const {
    return scratch_ + (chunk * groups_ + group) * points_ * plan_.patches_step_;
  }

  void transform_band() const {
    for (int64_t group = 0; group < groups_; ++group) {
      const Interval grouped = group_at(group);
      for (int64_t place = 0; place < grouped.size(); ++place) {
        const int64_t index = grouped.begin + place;
        largest_pixels_[index] = transform_patch(patches_[index], group, place, grouped.size());
      }
    }
  }

  // Takes as many blocks at a time as are in one layer and one chunk. Gives the largest pixel.
  float transform_patch(const Patch& patch, int64_t group, int64_t place, int64_t grouped) const {
    const int64_t block_step = grouped * block_channels;
    std::array<const float*, square_points> pixels;
    int64_t chunk = 0;
    int64_t filled = 0;
    float largest = 0;
    for (const WinogradTiles::Layer& layer : tiles_.layers()) {
      tiles_.find_pixels(patch, layer, image_, plan_.zeros_.data(), pixels.data());
      for (int64_t first = 0; first < plan_.filters_.channels;) {
        const int64_t channels = std::min((plan_.chunk_blocks_ - filled) * block_channels,
                                          plan_.filters_.channels - first);
        float* to = points_of(chunk, group) + filled * block_step + place * block_channels;
        largest = std::max(largest, transforms_.patch(pixels.data(), patch.results, first, channels,
                                                      {to, plan_.patches_step_}, block_step));
        first += channels;
        filled += divide_up(channels, block_channels);
        if (filled == plan_.chunk_blocks_) filled = 0, ++chunk;
      }
    }
    return largest;
  }

  void start_filters(int64_t column, int64_t chunk) {
    float* points = scratch_ + plan_.filters_offset_;
    if (next_.points == points) points += points_ * plan_.filters_step_;
    const auto [first, end] = blocks_of(chunk);
    next_ = {plan_.weight_at(packed_, 0, column), points, first * block_channels,
             first * block_channels, end * block_channels};
  }

  void transform_filters(int64_t rows) {
    const auto& [panels, first_row, channels] = plan_.filters_;
    const int64_t rows_of_layer = plan_.blocks_of_layer_ * block_channels;
    const int64_t tap_step = channels * panels.width;
    for (const int64_t end = std::min(next_.row + rows, next_.end); next_.row < end;) {
      const WinogradTiles::Layer& layer = tiles_.layers()[next_.row / rows_of_layer];
      const int64_t channel = next_.row % rows_of_layer;
      const int64_t count =
          std::min(end - next_.row, (channel < channels ? channels : rows_of_layer) - channel);
      float* to = next_.points + (next_.row - next_.first) * kernels_.strip_width;
      next_.row += count;
      if (channel < channels) {
        const int64_t offset = layer.first_tap * tap_step + channel * panels.width;
        transforms_.filters({next_.strip + offset * packed_size_, panels.storage,
                             tiles_.tap_step() * tap_step, count, layer.taps},
                            tiles_.side(), {to, plan_.filters_step_});
        continue;
      }
      for (int point = 0; point < points_; ++point) {
        std::fill_n(to + point * plan_.filters_step_, count * kernels_.strip_width, 0.0F);
      }
    }
  }

  // The results, and the residuals that are added to them. GCC takes a function that only fetches
  // for one with no effect, and drops its calls unless it is inlined first.
  [[gnu::always_inline]] void prefetch_run(const Footprint& results, int run) const {
    if (run >= results.height) return;
    const int64_t row = results.row + run * results.gap;
    prefetch_rows({tile_.c, tile_.c_row_step}, row, results.width);
    for (const Addend& addend : epilogue_.addends) prefetch_rows(addend, row, results.width);
  }

  [[gnu::always_inline]] void prefetch_rows(const Addend& matrix, int64_t first, int count) const {
    if (matrix.row_step == 0) return;
    const float* pixel = matrix.data + first * matrix.row_step;
    for (int x = 0; x < count; ++x, pixel += matrix.row_step) {
      for (int64_t column = 0; column < tile_.columns; column += block_channels) {
        __builtin_prefetch(pixel + column, 0, 2);
      }
    }
  }

  void multiply_chunk(int64_t chunk, const float* filters) {
    const bool is_last = chunk + 1 == chunks_;
    const int64_t filter_rows = divide_up(next_.end - next_.row, groups_ * points_);
    const int runs = tiles_.is_square() ? result_side : line_points - 1;
    kernels_.gauge_filters(filters + transforms_.inner_point * plan_.filters_step_,
                           blocks_of(chunk).size() * block_channels, gauge_);
    for (int64_t group = 0; group < groups_; ++group) {
      const Interval grouped = group_at(group);
      const std::span patches = std::span(patches_).subspan(grouped.begin, grouped.size());
      float* const sums =
          scratch_ + plan_.sums_offset_ + (chunks_ > 1 ? grouped.begin * plan_.sums_step_ : 0);
      PointGemm product{.block_step = grouped.size() * block_channels,
                        .blocks = blocks_of(chunk).size(),
                        .sums_step = plan_.sums_step_,
                        .accumulate = chunk > 0};
      const int64_t fetches = is_last ? divide_up(grouped.size() * runs, points_) : 0;
      auto unfetched = patches.begin();
      for (int point = 0, run = 0; point < points_; ++point) {
        transform_filters(filter_rows);
        for (int64_t i = 0; i < fetches && unfetched != patches.end(); ++i) {
          prefetch_run(unfetched->results, run);
          if (++run == runs) run = 0, ++unfetched;
        }
        Interval needing{0, grouped.size()};
        const auto is_idle = [&](int64_t i) { return (patches[i].points >> point & 1) == 0; };
        while (needing.size() > 0 && is_idle(needing.end - 1)) --needing.end;
        while (needing.size() > 0 && is_idle(needing.begin)) ++needing.begin;
        if (needing.size() == 0) continue;
        product.patches =
            points_of(chunk, group) + point * plan_.patches_step_ + needing.begin * block_channels;
        product.filters = filters + point * plan_.filters_step_;
        product.sums = sums + needing.begin * plan_.sums_step_ + point * kernels_.strip_width;
        kernels_.multiply[needing.size() - 1](product);
      }
      for (int64_t i = 0; is_last && i < grouped.size(); ++i) {
        gauge_.largest_pixel = largest_pixels_[grouped.begin + i];
        const uint32_t faint = transforms_.sums(sums + i * plan_.sums_step_, tiles_.side(), tile_,
                                                patches[i].results, gauge_);
        if (faint != 0) review(patches[i], faint);
      }
    }
  }

  // Most faint results are sums that cancel by chance. One whose window is light shows that the
  // patch is uneven, and then the others are in doubt too.
  void review(const Patch& patch, uint32_t faint) const {
    bool is_uneven = false;
    for (uint32_t rest = faint; rest != 0; rest &= rest - 1) {
      is_uneven |= redo_if_light(patch, std::countr_zero(rest));
    }
    for (int result = 0; is_uneven && result < patch.results.size(); ++result) {
      if ((faint >> result & 1) == 0) redo_if_light(patch, result);
    }
  }

  // The direct sum is given up as soon as the window proves heavy, mostly within a few channels.
  bool redo_if_light(const Patch& patch, int result) const {
    const auto& [panels, first_row, channels] = plan_.filters_;
    const WinogradTiles::Position position = tiles_.position_of(patch, result);
    WindowSum window{.sums = {}, .needed = gauge_.needed};
    FilterRows rows{.data = strip_, .storage = panels.storage, .count = channels};
    for (int64_t tap = 0; tap < tiles_.taps(); ++tap) {
      const float* pixel = tiles_.pixel_at(position, tap, image_, plan_.zeros_.data());
      if (kernels_.add_tap(pixel, rows, window)) return false;
      rows.data += channels * panels.width * packed_size_;
    }
    kernels_.store_row(window.sums.data(), tile_, patch.results.row_of(result));
    return true;
  }

  void move_pointers(int64_t row, int64_t column) const {
    for (size_t i = 0; i < plan_.operands_.size(); ++i) {
      const Indexing& operand = plan_.operands_[i];
      const int64_t offset = operand.offset + run_ * operand.steps[0] + row * operand.steps.back() +
                             column * operand.column_step;
      pointers_[i] = output_.locate(i, offset, operand.steps.back(), operand.column_step);
    }
  }

  void aim_at_strip(Interval columns) {
    strip_ = plan_.weight_at(packed_, 0, columns.begin);
    gauge_ = {};
    move_pointers(0, columns.begin);
    epilogue_ = output_.epilogue_at(pointers_);
    tile_ = {.columns = columns.size(),
             .c = Output::sums_at(pointers_),
             .c_row_step = pointers_[0].row,
             .epilogue = &epilogue_};
  }

  // Joins patches that lie side by side, and then runs of rows that follow one another.
  void complete(Interval columns) {
    const auto patches = std::span(patches_).first(band_.size());
    std::ranges::sort(patches, {}, [](const Patch& patch) { return patch.results.row; });
    Interval waiting;
    const auto flush = [&] {
      move_pointers(waiting.begin, columns.begin);
      output_.complete(pointers_, waiting.size(), columns.size());
    };
    for (auto patch = patches.begin(); patch != patches.end();) {
      const auto [row, gap, height, first_width] = patch->results;
      int64_t width = first_width;
      ++patch;
      while (patch != patches.end() && width < gap && patch->results.row == row + width &&
             patch->results.height == height) {
        width += patch++->results.width;
      }
      for (int64_t first = row, run = 0; run < height; ++run, first += gap) {
        if (first != waiting.end) flush(), waiting.begin = first;
        waiting.end = first + width;
      }
    }
    flush();
  }

  const Winograd& plan_;
  const WinogradTiles& tiles_;
  const WinogradKernels& kernels_;
  const Transforms& transforms_ = tiles_.is_square() ? kernels_.square : kernels_.line;
  int points_ = tiles_.points();
  const float* image_;
  const std::byte* packed_;
  int64_t packed_size_ = size_of(plan_.filters_.panels.storage);
  const Output& output_;
  int64_t run_;
  Interval band_;
  int64_t groups_ = std::min(plan_.groups_, band_.size());
  int64_t chunks_ = divide_up(plan_.blocks_, plan_.chunk_blocks_);
  float* scratch_;
  float* largest_pixels_ = scratch_ + plan_.largest_offset_;
  Strided* pointers_;
  std::array<Patch, max_band_patches> patches_;
  NextFilters next_;
  const std::byte* strip_ = nullptr;  // Its filters.
  Gauge gauge_;
  TileEpilogue epilogue_;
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
    Worker worker(*this, image, filters, output, scratch + thread * worker_bytes_, band / bands_,
                  part_of(patches_of_run_, bands_, band % bands_));
    worker.run(part_of(filters_.panels.columns, column_parts_, task % column_parts_,
                       kernels_->strip_width),
               std::exchange(last_band(thread), band) == band);
  });
}

}  // namespace ringlet::cpu
