// The choices that a float GEMM makes once for each shape.
#include <unistd.h>

#include <limits>

#include "cpu/gemm/formats/formats.hpp"

namespace ringlet::cpu {
namespace {

// Longer sums spill the result less often; at this depth a tile's rows of `a` fill a third of L1.
constexpr int64_t usual_depth = 512;
// Reading a wide matrix in place follows this many rows at once, which the prefetcher can track.
constexpr int64_t depth_in_place = 16;
// Up to this many rows, packing costs more than it saves.
constexpr int64_t max_rows_in_place = 2 * int64_t{tile_rows};
constexpr int64_t max_rows_of_dots = 4;

// Costs are in multiply-adds, of which a core does about 40,000 in a microsecond.
constexpr double min_cost_of_thread = 80e3;  // Waking a spinning thread takes about 0.5 µs.
constexpr double cost_of_task = 16e3;
constexpr int64_t max_tasks_per_thread = 16;
// Cores that share a physical one with other work were measured to run a third slower, so
// that with one task each, the faster waits for about this part of the time.
constexpr double usual_wait = 0.3;
constexpr double cost_of_fetch = 4;  // An element from beyond L1.
constexpr double cost_of_copy = 16;
constexpr double cost_of_result = 16;

// A block of `b` takes half of L2, and leaves the rest to the next block and the rows that pass.
int64_t block_elements() { return cache_bytes() / 2 / float_bytes; }

enum class Method : uint8_t {
  tiles,           // Of float32 panels.
  widened_tiles,   // Of narrow panels, widened a block at a time.
  packing_tiles,   // Of a strided matrix, packed a block at a time.
  tiles_in_place,  // Of a matrix with contiguous rows, when too few tiles would repay a copy.
  narrow_rows,     // Of a matrix whose contiguous rows do not fill a vector.
  dots,
};

bool is_gemv(const Problem& problem) { return problem.rows() == 1 && problem.taps() == 1; }

bool copies_blocks(Method method) {
  return method == Method::widened_tiles || method == Method::packing_tiles;
}

// As where many points are transformed.
bool has_tiny_matrix(const Problem& problem) {
  const bool has_rows = problem.is_packed
                            ? problem.panels.width > 1 && problem.panels.storage == DType::f32
                            : problem.b.column_step == 1;
  return has_rows && problem.format == &float_format && !problem.windows &&
         2 * std::max(problem.depth, problem.columns) <= microkernels().lanes;
}

Method choose_method(const Problem& problem) {
  if (has_tiny_matrix(problem)) return Method::narrow_rows;
  if (problem.is_packed) {
    if (problem.panels.width == 1) return Method::dots;
    const bool widens = problem.panels.storage != DType::f32 && !is_gemv(problem);
    return widens ? Method::widened_tiles : Method::tiles;
  }
  if (problem.b_row_step == 1 && (problem.rows() <= max_rows_of_dots || problem.columns <= 2)) {
    return Method::dots;
  }
  const bool is_in_place = problem.b.column_step == 1 && problem.rows() <= max_rows_in_place;
  if (!is_in_place) return Method::packing_tiles;
  return problem.columns < microkernels().lanes ? Method::narrow_rows : Method::tiles_in_place;
}

Blocking choose_blocks(const Problem& problem, Method method, const Microkernels& kernels) {
  const int64_t width = kernels.panel_width;
  const int64_t columns = round_up(problem.columns, width);
  const bool is_one_tile = problem.rows() <= tile_rows;
  const bool copies = copies_blocks(method);
  int64_t elements = block_elements();
  int64_t depth = std::max(usual_depth, elements / columns);
  if (method == Method::dots || (method == Method::tiles && is_one_tile)) {
    depth = std::numeric_limits<int64_t>::max();  // Nothing of `b` is read twice, or it is small.
  } else if (method == Method::tiles_in_place && problem.depth * columns > elements &&
             columns > 256) {
    depth = depth_in_place;
  } else if (copies) {
    elements /= 2;  // The source passes through the cache too.
  }
  Blocking blocking{.depth = even_size(problem.depth, depth)};
  blocking.taps = even_size(problem.taps(), std::max<int64_t>(depth / blocking.depth, 1));
  const int64_t block_rows = blocking.taps * blocking.depth;
  const int64_t panels = is_one_tile && !copies ? columns / width : elements / block_rows / width;
  blocking.columns = even_size(columns / width, std::max<int64_t>(panels, 1)) * width;

  if (method == Method::dots) {
    blocking.microkernel = kernels.dot;
    return blocking;
  }
  blocking.microkernel = is_gemv(problem) ? kernels.multiply_row : kernels.multiply;
  if (method == Method::narrow_rows) {
    blocking.microkernel = kernels.multiply_each;
    blocking.tile_height = blocking.band_rows;
  }
  blocking.width = width;
  if (copies) blocking.unpack = Blocking::Unpack::all;
  if (method == Method::tiles_in_place) blocking.unpack = Blocking::Unpack::ragged;
  if (problem.is_packed) {
    // A lone tile streams its block, and can only look a little ahead within it.
    blocking.prefetch =
        is_one_tile && !copies ? Blocking::Prefetch::this_block : Blocking::Prefetch::next_block;
  }
  return blocking;
}

// Finds the grid on which the slowest thread finishes first.
Grid choose_grid(const Problem& problem, bool copies, int pool_size, const Microkernels& kernels) {
  const int64_t batch = problem.batch();
  const auto depth = static_cast<double>(problem.taps() * problem.depth);
  const auto cost_of = [&](int64_t rows, int64_t columns) {
    const auto height = static_cast<double>(rows);
    const auto width = static_cast<double>(columns);
    return height * width * (depth + cost_of_result) + height * depth * cost_of_fetch +
           width * depth * (copies ? cost_of_copy : cost_of_fetch);
  };
  const double total = static_cast<double>(batch) * cost_of(problem.rows(), problem.columns);
  const auto threads =
      static_cast<int64_t>(std::clamp<double>(total / min_cost_of_thread, 1, pool_size));
  if (threads == 1) return {};

  // A GEMV is quickest across eight vectors at once, but not if that makes the shares uneven.
  const int64_t strip = round_up(8 * kernels.lanes, kernels.panel_width);
  const bool has_strips_to_spare = batch * problem.columns >= 2 * threads * strip;
  const int64_t unit = is_gemv(problem) && has_strips_to_spare ? strip : kernels.panel_width;
  const int64_t units = divide_up(problem.columns, unit);
  const int64_t tiles = divide_up(problem.rows(), tile_rows);
  Grid grid;
  double best = std::numeric_limits<double>::infinity();
  for (int64_t wanted = threads; wanted <= threads * max_tasks_per_thread; wanted *= 2) {
    const int64_t cells = divide_up(wanted, batch);
    for (int64_t across = 1; across <= std::min(cells, units); ++across) {
      const int64_t down = std::min(cells / across, tiles);
      const int64_t count = batch * down * across;
      const int64_t tasks = std::min(wanted, count);
      // Among many tasks the sizes even out, and among few the largest decides.
      const int64_t columns = tasks > 2 * threads ? divide_up(problem.columns, across)
                                                  : divide_up(units, across) * unit;
      const double task =
          cost_of(divide_up(problem.rows(), down), std::min(problem.columns, columns)) *
              static_cast<double>(count) / static_cast<double>(tasks) +
          cost_of_task;
      const double busy = task * static_cast<double>(divide_up(tasks, threads));
      const double time = busy + std::min(busy * usual_wait, task / 2);
      if (time >= best) continue;
      best = time;
      grid = {.tasks = tasks, .row_parts = down, .column_parts = across, .column_unit = unit};
    }
  }
  return grid;
}

// Starting on a matrix takes the driver about as long as this many steps of a microkernel that
// reuses nothing, in which summing across lanes counts for several.
constexpr int64_t max_small_steps = 256;
constexpr int64_t steps_of_total = 6;

std::optional<GemmPlan> plan_small_matrices(const Problem& problem, int threads,
                                            const Microkernels& kernels) {
  if (problem.is_packed || problem.extents.size() < 2 || problem.rows() > max_small_steps)
    return {};
  int64_t steps = max_small_steps / problem.rows() + 1;  // Of each row.
  Blocking blocking;
  const auto consider = [&](void (*microkernel)(const Tile&), int64_t own_steps) {
    if (own_steps < steps) blocking.microkernel = microkernel, steps = own_steps;
  };
  if (problem.b.column_step == 1 || problem.columns == 1) {
    consider(kernels.multiply_each,
             (problem.depth + 1) * divide_up(problem.columns, kernels.lanes));
  }
  if (problem.b_row_step == 1) {
    consider(kernels.dot_each,
             (divide_up(problem.depth, kernels.lanes) + steps_of_total) * problem.columns);
  }
  if (blocking.microkernel == nullptr) return {};
  // So many stay in L1 from one row's turn to the next.
  constexpr int64_t elements = 4096;
  const int64_t size = (problem.rows() + problem.columns) * (problem.depth + 1);
  blocking.matrices = round_up(divide_up(elements, size), 4);
  const auto cost = static_cast<double>(problem.batch() * problem.rows() * steps * kernels.lanes);
  const auto tasks =
      static_cast<int64_t>(std::clamp<double>(cost / min_cost_of_thread, 1, 4.0 * threads));
  return GemmPlan{blocking, {.tasks = threads == 1 ? 1 : std::min(tasks, problem.batch())}};
}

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

GemmPlan plan_floats(const Problem& problem, int threads, const Microkernels& kernels) {
  if (const auto plan = plan_small_matrices(problem, threads, kernels)) return *plan;
  const Method method = choose_method(problem);
  return {choose_blocks(problem, method, kernels),
          choose_grid(problem, copies_blocks(method), threads, kernels)};
}

}  // namespace ringlet::cpu
