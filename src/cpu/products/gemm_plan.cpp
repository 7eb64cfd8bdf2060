// The choices that a Gemm makes once for each shape.
#include <unistd.h>

#include <limits>

#include "cpu/products/gemm.hpp"

namespace ringlet::cpu {
namespace {

// Longer sums spill the result less often; at this depth a tile's rows of `a` fill a third of L1.
constexpr int64_t usual_depth = 512;
// Reading a wide matrix in place follows this many rows at once, which the prefetcher can track.
constexpr int64_t depth_in_place = 16;
// Up to this many rows, packing costs more than it saves.
constexpr int64_t most_rows_in_place = 2 * int64_t{tile_rows};
constexpr int64_t most_rows_of_dots = 4;

// Costs are in multiply-adds, of which a core does about 40,000 in a microsecond.
constexpr double least_cost_of_thread = 80e3;  // Waking a spinning thread takes about 0.5 µs.
constexpr double cost_of_task = 16e3;
constexpr int64_t most_tasks_of_thread = 16;
// Cores that share a physical one with other work were measured to run a third slower, so
// that with one task each, the faster waits for about this part of the time.
constexpr double usual_wait = 0.3;
constexpr double cost_of_fetch = 4;  // An element from beyond L1.
constexpr double cost_of_copy = 16;
constexpr double cost_of_result = 16;

// A block of `b` takes half of L2, and leaves the rest to the next block and the rows that pass.
int64_t block_elements() { return cache_bytes() / 2 / float_bytes; }

}  // namespace

int64_t cache_bytes() {
  constexpr int64_t smallest_cache = 256 << 10;
  constexpr int64_t largest_cache = 2 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t cache = largest_cache;
#endif
  return std::clamp(cache, smallest_cache, largest_cache);
}

Gemm::Gemm(Problem problem, int threads)
    : problem_(std::move(problem)), kernels_(problem_.kernels), threads_(threads) {
  fold_rows();
  choose_method();
  choose_blocks();
  choose_shares();
}

// Makes rows of as many trailing axes as share one `b`, and are evenly spaced in all else.
void Gemm::fold_rows() {
  Dims& extents = problem_.extents;
  problem_.position.steps.resize(extents.size());
  std::vector<Stream*> streams{&problem_.b, &problem_.a, &problem_.position};
  for (Stream& member : problem_.members) streams.push_back(&member);

  Dims row_steps(streams.size(), 0);
  for (; !extents.empty(); extents.pop_back()) {
    const size_t axis = extents.size() - 1;
    if (extents[axis] == 1) continue;
    bool folds = problem_.b.steps[axis] == 0;
    for (size_t i = 0; i < streams.size() && folds; ++i) {
      if (rows_ == 1) row_steps[i] = streams[i]->steps[axis];
      folds = streams[i]->steps[axis] == row_steps[i] * rows_;
    }
    if (!folds) break;
    rows_ *= extents[axis];
  }
  batch_ = element_count(extents);
  for (size_t i = 0; i < streams.size(); ++i) {
    streams[i]->steps.resize(extents.size());
    streams[i]->steps.push_back(row_steps[i]);
  }
  extents.push_back(rows_);
}

void Gemm::choose_method() {
  if (const std::optional<Panels>& panels = problem_.panels) {
    storage_ = panels->storage;
    problem_.b_row_step = panels->width;
    problem_.b.column_step = panels->rows;  // From panel to panel, on average.
    method_ = panels->width == 1                        ? Method::dots
              : storage_ != DType::f32 && !is_one_row() ? Method::widened_tiles
                                                        : Method::tiles;
  } else if (problem_.b_row_step == 1 && (rows_ <= most_rows_of_dots || problem_.columns <= 2)) {
    method_ = Method::dots;
  } else if (problem_.b.column_step == 1 && rows_ <= most_rows_in_place) {
    method_ = Method::tiles_in_place;
  } else {
    method_ = Method::packing_tiles;
  }
}

void Gemm::choose_blocks() {
  const int64_t width = kernels_->panel_width;
  const int64_t columns = round_up(problem_.columns, width);
  const bool copies = method_ == Method::widened_tiles || method_ == Method::packing_tiles;
  int64_t elements = block_elements();
  int64_t depth = std::max(usual_depth, elements / columns);
  if (method_ == Method::dots || (method_ == Method::tiles && rows_ <= tile_rows)) {
    depth = std::numeric_limits<int64_t>::max();  // Nothing of `b` is read twice, or it is small.
  } else if (method_ == Method::tiles_in_place && problem_.depth * columns > elements &&
             columns > 256) {
    depth = depth_in_place;
  } else if (copies) {
    elements /= 2;  // The source passes through the cache too.
  }
  block_depth_ = even_size(problem_.depth, depth);
  block_taps_ = even_size(taps(), std::max<int64_t>(depth / block_depth_, 1));

  const int64_t block_rows = block_taps_ * block_depth_;
  const bool is_streamed = rows_ <= tile_rows && !copies;
  const int64_t panels = is_streamed ? columns / width : elements / block_rows / width;
  block_columns_ = even_size(columns / width, std::max<int64_t>(panels, 1)) * width;

  int64_t copied_columns = copies ? block_columns_ : 0;
  if (method_ == Method::tiles_in_place) copied_columns = width;  // A ragged edge.
  table_offset_ = whole_lines(std::ssize(problem_.members) * int64_t{sizeof(Strided)});
  copy_offset_ = table_offset_ + whole_lines(block_taps_ * tile_rows * int64_t{sizeof(int64_t)});
  worker_bytes_ = copy_offset_ + whole_lines(block_rows * copied_columns * float_bytes);
}

// Finds the grid on which the slowest thread finishes first.
void Gemm::choose_shares() {
  const auto depth = static_cast<double>(taps() * problem_.depth);
  const bool copies = method_ == Method::widened_tiles || method_ == Method::packing_tiles;
  const auto cost_of = [&](int64_t rows, int64_t columns) {
    const auto height = static_cast<double>(rows);
    const auto width = static_cast<double>(columns);
    return height * width * (depth + cost_of_result) + height * depth * cost_of_fetch +
           width * depth * (copies ? cost_of_copy : cost_of_fetch);
  };
  const double total = static_cast<double>(batch_) * cost_of(rows_, problem_.columns);
  const auto threads =
      static_cast<int64_t>(std::clamp<double>(total / least_cost_of_thread, 1, threads_));
  if (threads == 1) return;

  // A single row is quickest across eight vectors at once.
  column_unit_ =
      is_one_row() ? round_up(8 * kernels_->lanes, kernels_->panel_width) : kernels_->panel_width;
  const int64_t units = divide_up(problem_.columns, column_unit_);
  const int64_t tiles = divide_up(rows_, tile_rows);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t wanted = threads; wanted <= threads * most_tasks_of_thread; wanted *= 2) {
    const int64_t cells = divide_up(wanted, batch_);
    for (int64_t across = 1; across <= std::min(cells, units); ++across) {
      const int64_t down = std::min(cells / across, tiles);
      const int64_t count = batch_ * down * across;
      const int64_t tasks = std::min(wanted, count);
      // Among many tasks the sizes even out, and among few the largest decides.
      const int64_t columns = tasks > 2 * threads ? divide_up(problem_.columns, across)
                                                  : divide_up(units, across) * column_unit_;
      const double task = cost_of(divide_up(rows_, down), std::min(problem_.columns, columns)) *
                              static_cast<double>(count) / static_cast<double>(tasks) +
                          cost_of_task;
      const double busy = task * static_cast<double>(divide_up(tasks, threads));
      const double time = busy + std::min(busy * usual_wait, task / 2);
      if (time >= best) continue;
      best = time;
      row_parts_ = down;
      column_parts_ = across;
      tasks_ = tasks;
    }
  }
}

}  // namespace ringlet::cpu
