#include "cpu/gemm/gemm.hpp"

#include <utility>

#include "cpu/gemm/formats/formats.hpp"

namespace ringlet::cpu {
namespace {

// A formula that ends an epilogue waits for about this many sums, which are still in L1.
constexpr int64_t sums_of_completion = 1024;
// In bytes: about what memory delivers to a core within its latency.
constexpr int64_t streaming_lead = 1024;

// Points one tile after another at its rows of the left side.
class RowCursor {
 public:
  RowCursor(const std::byte* first, int64_t row_bytes, int64_t* table)
      : next_(reinterpret_cast<const float*>(first)), row_bytes_(row_bytes), table_(table) {
    for (int row = 0; row < tile_rows; ++row) table[row] = row * row_bytes;
  }
  explicit RowCursor(const Windows::Cursor& windows) : windows_(windows) {}

  void aim_and_advance(Tile& tile) {
    if (windows_) return windows_->aim_and_advance(tile);
    tile.a = next_;
    tile.a_offsets = table_;
    next_ = displaced(next_, tile.rows * row_bytes_);
  }

 private:
  std::optional<Windows::Cursor> windows_;
  const float* next_ = nullptr;
  int64_t row_bytes_ = 0;
  const int64_t* table_ = nullptr;
};

// A tile's row in one piece: where it lies if it has one tap, and otherwise copied to `spare`.
const std::byte* join_taps(const Tile& tile, int row, int64_t tap_bytes, std::byte* spare) {
  const auto offset = [&](int64_t tap) { return tile.a_offsets[tap * tile_rows + row]; };
  const auto address = [&](int64_t tap) {
    return reinterpret_cast<const std::byte*>(displaced(tile.a, offset(tap)));
  };
  if (tile.taps == 1) return address(0);
  for (int64_t tap = 0, end = 1; tap < tile.taps; tap = end++) {
    while (end < tile.taps && offset(end) == offset(end - 1) + tap_bytes) ++end;
    std::copy_n(address(tap), (end - tap) * tap_bytes, spare + tap * tap_bytes);
  }
  return spare;
}

}  // namespace

class Gemm::Worker {
 public:
  Worker(const Gemm& gemm, const std::byte* a, const std::byte* b, const Output& output,
         std::byte* scratch)
      : gemm_(gemm), output_(output), a_(a), b_(b), scratch_(scratch) {}

  void run_cell(int64_t matrix, Interval rows, Interval columns) {
    matrix_ = matrix;
    const int64_t bands = divide_up(rows.size(), gemm_.plan_.blocking.band_rows);
    for (int64_t index = 0; index < bands; ++index) {
      const Interval part = part_of(rows.size(), bands, index, tile_rows);
      const Interval band{rows.begin + part.begin, rows.begin + part.end};
      blocking_ = &gemm_.plan_.blocking;
      if (blocking_->left != Left::in_place && !prepare_band(band)) blocking_ = &*gemm_.fallback_;
      for (Block block = first_block(columns); block.columns.size() > 0;) {
        const Block next = block_after(block, columns.end);
        run_block(band, block, next);
        block = next;
      }
    }
  }

  void run_small_matrices(Interval matrices) {
    const Blocking& blocking = gemm_.plan_.blocking;
    const size_t axis = problem_.extents.size() - 2;
    const int64_t extent = problem_.extents[axis];
    table_[1] = problem_.a.steps[axis] * gemm_.a_size_;
    for (matrix_ = matrices.begin; matrix_ < matrices.end;) {
      const int64_t count =
          std::min({blocking.matrices, matrices.end - matrix_, extent - matrix_ % extent});
      for (int64_t row = 0; row < problem_.rows(); ++row) {
        aim_pointers(row, {0, problem_.columns}, axis);
        const TileEpilogue epilogue = output_.epilogue_at(pointers_);
        blocking.microkernel(
            {.rows = static_cast<int>(count),
             .columns = problem_.columns,
             .depth = problem_.depth,
             .a = reinterpret_cast<const float*>(a_) + offset_of(problem_.a, row, 0),
             .a_offsets = table_,
             .b = b_ + offset_of(problem_.b, 0, 0) * gemm_.b_size_,
             .b_row_step = problem_.b_row_step,
             .b_panel_step = problem_.b.column_step,
             .b_matrix_step = problem_.b.steps[axis],
             .c = Output::sums_at(pointers_),
             .c_row_step = pointers_[0].row,
             .epilogue = &epilogue});
        output_.complete(pointers_, count, problem_.columns);
      }
      matrix_ += count;
    }
  }

 private:
  using Left = Blocking::Left;
  using Unpack = Blocking::Unpack;
  using Prefetch = Blocking::Prefetch;

  struct Block {
    Interval columns;
    Interval taps;
    Interval depth;
  };

  Interval taps_from(int64_t tap) const {
    return {tap, std::min(tap + blocking_->taps, problem_.taps())};
  }
  Interval depth_from(int64_t depth) const {
    return {depth, std::min(depth + blocking_->depth, problem_.depth)};
  }

  bool unpacks_edge(int64_t columns) const {
    return blocking_->unpack == Unpack::ragged && (columns & (microkernels().lanes - 1)) != 0;
  }

  Block first_block(Interval columns) const {
    const int64_t width = blocking_->width;
    int64_t count = columns.size();
    if (count > blocking_->columns) {
      count = round_up(even_size(count, blocking_->columns), width);
    } else if (count > width && unpacks_edge(count)) {
      count -= count % width;  // Only the last panel need be copied.
    }
    return {{columns.begin, columns.begin + count}, taps_from(0), depth_from(0)};
  }

  Block block_after(const Block& block, int64_t last_column) const {
    if (block.depth.end < problem_.depth) {
      return {block.columns, block.taps, depth_from(block.depth.end)};
    }
    if (block.taps.end < problem_.taps()) {
      return {block.columns, taps_from(block.taps.end), depth_from(0)};
    }
    return first_block({block.columns.end, last_column});
  }

  int64_t offset_of(const Indexing& tensor, int64_t row, int64_t column) const {
    int64_t offset = tensor.offset + row * tensor.steps.back() + column * tensor.column_step;
    int64_t rest = matrix_;
    for (size_t axis = problem_.extents.size() - 1; rest > 0;) {
      --axis;
      offset += rest % problem_.extents[axis] * tensor.steps[axis];
      rest /= problem_.extents[axis];
    }
    return offset;
  }

  RowCursor rows_of_a(int64_t top, Interval taps, int64_t depth) const {
    const std::byte* first = a_ + (offset_of(problem_.a, top, 0) + depth) * gemm_.a_size_;
    if (!problem_.windows) return {first, problem_.a.steps.back() * gemm_.a_size_, table_};
    return RowCursor({*problem_.windows, reinterpret_cast<const float*>(first),
                      offset_of(problem_.position, top, 0), taps, table_});
  }

  // False if the format declines a row.
  bool prepare_band(Interval band) const {
    const bool is_copy = blocking_->left == Left::copied;
    const int64_t tap_bytes = problem_.depth * gemm_.a_size_;
    Tile tile{.taps = problem_.taps()};
    RowCursor rows = rows_of_a(band.begin, {0, tile.taps}, 0);
    std::byte* to = scratch_ + gemm_.band_offset_;
    for (int64_t top = band.begin; top < band.end; top += tile_rows) {
      tile.rows = static_cast<int>(std::min<int64_t>(tile_rows, band.end - top));
      rows.aim_and_advance(tile);
      for (int row = 0; row < tile.rows; ++row, to += blocking_->left_row_bytes) {
        const std::byte* from =
            join_taps(tile, row, tap_bytes, is_copy ? to : scratch_ + gemm_.joined_offset_);
        if (is_copy) {
          if (from != to) std::copy_n(from, tap_bytes, to);
        } else if (!problem_.format->prepare_left(problem_.panels, from, problem_.panels.rows,
                                                  to)) {
          return false;
        }
      }
    }
    return true;
  }

  int64_t first_row_of(const Block& block) const {
    return block.taps.begin * problem_.depth + block.depth.begin;
  }

  const std::byte* address_of(const Block& block) const {
    const int64_t offset = problem_.panels.header + offset_of(problem_.b, 0, block.columns.begin) +
                           first_row_of(block) * problem_.b_row_step;
    return b_ + offset * gemm_.b_size_;
  }

  // Gives the tile its block of `b`, in place or unpacked.
  void aim_at(const Block& block, Tile& tile) const {
    tile.b = address_of(block);
    tile.b_row_step = problem_.b_row_step;
    tile.b_panel_step = problem_.b.column_step * blocking_->width;
    tile.b_dtype = problem_.panels.storage;
    tile.b_layout = &problem_.panels;
    tile.b_header = b_;
    if (blocking_->unpack != Unpack::all && !unpacks_edge(tile.columns)) return;
    std::byte* unpacked = scratch_ + gemm_.unpacked_offset_;
    problem_.format->unpack(tile, first_row_of(block), reinterpret_cast<float*>(unpacked));
    tile.b = unpacked;
    tile.b_row_step = blocking_->width;
    tile.b_panel_step = tile.taps * tile.depth * blocking_->width;
    tile.b_dtype = DType::f32;
  }

  // Spreads the fetching of the next block's panels over this block's tiles.
  // Returns the bytes of each panel that one tile fetches.
  int64_t plan_prefetch(const Block& next, int64_t tiles, Tile& tile) const {
    tile.upcoming = tile.b;
    const int64_t row_bytes = blocking_->width * gemm_.b_size_;
    if (blocking_->prefetch == Prefetch::this_block) {
      tile.upcoming += streaming_lead;
      tile.upcoming_step = row_bytes;
      tile.upcoming_panel_step = tile.b_panel_step * gemm_.b_size_;
      return 0;
    }
    // After the last block of a cell, this thread is likely to take the cell beside it.
    if (blocking_->prefetch == Prefetch::none || next.columns.begin == problem_.columns) return 0;
    tile.upcoming = address_of(next);
    tile.upcoming_panel_step = problem_.b.column_step * row_bytes;
    tile.upcoming_step = std::min(line_bytes, divide_up(row_bytes, tiles));
    return tile.upcoming_step * tile.taps * tile.depth;
  }

  // A tile's rows run along the axis.
  void aim_pointers(int64_t row, Interval columns, size_t axis) const {
    for (size_t i = 0; i < problem_.epilogue_operands.size(); ++i) {
      const Indexing& operand = problem_.epilogue_operands[i];
      pointers_[i] = output_.locate(i, offset_of(operand, row, columns.begin), operand.steps[axis],
                                    operand.column_step);
    }
    if (problem_.panels.has_separate_sums()) {
      pointers_[0] = {scratch_ + gemm_.sums_offset_, round_up(columns.size(), blocking_->width), 1};
    }
  }

  void run_block(Interval band, const Block& block, const Block& next) {
    const bool is_last = next.columns.begin != block.columns.begin;
    aim_pointers(band.begin, block.columns, problem_.extents.size() - 1);
    TileEpilogue epilogue = output_.epilogue_at(pointers_);
    Tile tile{.columns = block.columns.size(),
              .taps = block.taps.size(),
              .depth = block.depth.size(),
              .c = Output::sums_at(pointers_),
              .c_row_step = pointers_[0].row,
              .accumulate = block.taps.begin > 0 || block.depth.begin > 0,
              .epilogue = is_last ? &epilogue : nullptr};
    aim_at(block, tile);
    const int64_t tiles = divide_up(band.size(), blocking_->tile_height);
    const int64_t prefetched = plan_prefetch(next, tiles, tile);
    RowCursor rows =
        blocking_->left == Left::in_place
            ? rows_of_a(band.begin, block.taps, block.depth.begin)
            : RowCursor(scratch_ + gemm_.band_offset_, blocking_->left_row_bytes, table_);

    // Tiles of one pass differ in height by one at most, since a low one is hardly quicker than a
    // full one. Taller tiles are full, so that all their passes are.
    const bool is_even = blocking_->tile_height == tile_rows;
    const int64_t height = is_even ? band.size() / tiles : blocking_->tile_height;
    const int64_t taller = is_even ? band.size() % tiles : 0;
    const int64_t enough_sums =
        problem_.panels.has_separate_sums()
            ? (blocking_->sums_rows - blocking_->tile_height) * tile.columns + 1
            : sums_of_completion;
    const bool completes = is_last && output_.needs_completion();
    for (int64_t index = 0, left = band.size(), waiting = 0; left > 0; ++index) {
      tile.rows = static_cast<int>(std::min(left, height + (index < taller ? 1 : 0)));
      rows.aim_and_advance(tile);
      blocking_->microkernel(tile);

      tile.c += tile.rows * tile.c_row_step;
      tile.upcoming += prefetched;
      for (Addend& addend : epilogue.addends) addend.data += tile.rows * addend.row_step;
      left -= tile.rows;
      waiting += tile.rows;
      if (completes && (waiting * tile.columns >= enough_sums || left == 0)) {
        output_.complete(pointers_, waiting, tile.columns);
        output_.move_down(pointers_, waiting);
        tile.c = Output::sums_at(pointers_);
        waiting = 0;
      }
    }
  }

  const Gemm& gemm_;
  const Problem& problem_ = gemm_.problem_;
  const Output& output_;
  const std::byte* a_;
  const std::byte* b_;
  std::byte* scratch_;
  Strided* pointers_ = reinterpret_cast<Strided*>(scratch_);
  int64_t* table_ = reinterpret_cast<int64_t*>(scratch_ + gemm_.table_offset_);
  const Blocking* blocking_ = nullptr;
  int64_t matrix_ = 0;
};

Blocking Blocking::unpacking(const Problem& problem) {
  constexpr int64_t max_depth = 512;  // As floats, that takes at most 128 KB of L2.
  constexpr int64_t unit = 8;         // A word holds at most this many quantised values.
  return {.microkernel = microkernels().multiply,
          .width = problem.panels.width,
          .depth = round_up(even_size(problem.depth, max_depth), unit),
          .columns = problem.panels.width,
          .unpack = Unpack::all};
}

Gemm::Gemm(Problem problem, const ThreadPool& threads)
    : problem_(std::move(problem)),
      a_size_(size_of(problem_.panels.left)),
      b_size_(size_of(problem_.panels.storage)) {
  fold_rows();
  plan_ = problem_.format->plan(problem_, threads);
  if (plan_.blocking.left == Blocking::Left::prepared && problem_.format->unpack != nullptr) {
    fallback_ = Blocking::unpacking(problem_);
  }
  cells_ = problem_.batch() * plan_.grid.row_parts * plan_.grid.column_parts;
  workers_ = plan_.grid.tasks > 1 ? threads.size() : 1;
  lay_out_scratch();
}

// Makes rows of as many trailing axes as share one `b`, and are evenly spaced in all else.
void Gemm::fold_rows() {
  Dims& extents = problem_.extents;
  problem_.position.steps.resize(extents.size());
  std::vector<Indexing*> tensors{&problem_.b, &problem_.a, &problem_.position};
  for (Indexing& operand : problem_.epilogue_operands) tensors.push_back(&operand);

  int64_t rows = 1;
  Dims row_steps(tensors.size(), 0);
  for (; !extents.empty(); extents.pop_back()) {
    const size_t axis = extents.size() - 1;
    if (extents[axis] == 1) continue;
    bool folds = problem_.b.steps[axis] == 0;
    for (size_t i = 0; i < tensors.size() && folds; ++i) {
      if (rows == 1) row_steps[i] = tensors[i]->steps[axis];
      folds = tensors[i]->steps[axis] == row_steps[i] * rows;
    }
    if (!folds) break;
    rows *= extents[axis];
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i]->steps.resize(extents.size());
    tensors[i]->steps.push_back(row_steps[i]);
  }
  extents.push_back(rows);
}

void Gemm::lay_out_scratch() {
  const auto take = [&](int64_t bytes) {
    return std::exchange(worker_bytes_, worker_bytes_ + whole_lines(bytes));
  };
  const auto unpacked_bytes = [](const Blocking& each) -> int64_t {
    if (each.unpack == Blocking::Unpack::none) return 0;
    const int64_t columns = each.unpack == Blocking::Unpack::all ? each.columns : each.width;
    return each.taps * each.depth * columns * float_bytes;
  };
  const Blocking& blocking = plan_.blocking;
  const bool joins = blocking.left == Blocking::Left::prepared && problem_.windows;
  const int64_t sums = std::min(blocking.sums_rows, problem_.rows()) * blocking.columns;
  const int64_t sum_size = size_of(ir::sum_dtype(problem_.panels.left));
  take(std::ssize(problem_.epilogue_operands) * int64_t{sizeof(Strided)});
  table_offset_ = take(blocking.taps * tile_rows * int64_t{sizeof(int64_t)});
  unpacked_offset_ = take(unpacked_bytes(fallback_.value_or(blocking)));
  band_offset_ = take(std::min(blocking.band_rows, problem_.rows()) * blocking.left_row_bytes);
  joined_offset_ = take(joins ? problem_.panels.rows * a_size_ : 0);
  sums_offset_ = take(problem_.panels.has_separate_sums() ? sums * sum_size : 0);
}

void Gemm::run(const std::byte* a, const std::byte* b, const Output& output, std::byte* scratch,
               ThreadPool& threads, Order order) const {
  const Grid& grid = plan_.grid;
  const int64_t sharers = std::min(workers_, grid.tasks);
  threads.run(grid.tasks, [&](int64_t task, int thread) {
    if (order == Order::backwards) {
      const Interval own = part_of(grid.tasks, sharers, ((task + 1) * sharers - 1) / grid.tasks);
      task = own.begin + own.end - 1 - task;
    }
    Worker worker(*this, a, b, output, scratch + thread * worker_bytes_);
    const Interval cells = part_of(cells_, grid.tasks, task);
    if (plan_.blocking.matrices > 0) return worker.run_small_matrices(cells);
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      const int64_t line = cell / grid.column_parts;
      worker.run_cell(
          line / grid.row_parts,
          part_of(problem_.rows(), grid.row_parts, line % grid.row_parts, grid.row_unit),
          part_of(problem_.columns, grid.column_parts, cell % grid.column_parts, grid.column_unit));
    }
  });
}

}  // namespace ringlet::cpu
