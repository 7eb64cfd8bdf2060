// The loops around the microkernel. From the outside in: cells of the result, bands of rows,
// blocks of `b`, and tiles. A block stays in L2 while the tiles of a band pass over it.
#include "cpu/products/gemm.hpp"

namespace ringlet::cpu {
namespace {

// A band of `a` and of the result should stay in L3 between blocks, yet repay each block's fetch.
constexpr int64_t most_band_rows = 128 * int64_t{tile_rows};
// A formula that ends an epilogue waits for about this many sums, which are still in L1.
constexpr int64_t sums_of_completion = 1024;
// In bytes: about what memory delivers to a core within its latency.
constexpr int64_t streaming_lead = 1024;

}  // namespace

class Gemm::Worker {
 public:
  Worker(const Gemm& gemm, const float* a, const std::byte* b, const Output& output,
         std::byte* scratch)
      : gemm_(gemm),
        problem_(gemm.problem_),
        kernels_(*gemm.kernels_),
        output_(output),
        a_(a),
        b_(b),
        corner_(reinterpret_cast<Strided*>(scratch)),
        table_(reinterpret_cast<int64_t*>(scratch + gemm.table_offset_)),
        copy_(reinterpret_cast<float*>(scratch + gemm.copy_offset_)) {}

  void run_cell(int64_t matrix, Interval rows, Interval columns) {
    matrix_ = matrix;
    const int64_t bands = divide_up(rows.size(), most_band_rows);
    for (int64_t index = 0; index < bands; ++index) {
      const Interval band = part_of(rows.size(), bands, index, tile_rows);
      for (Block block = first_block(columns); block.columns.size() > 0;) {
        const Block next = block_after(block, columns.end);
        run_block({rows.begin + band.begin, rows.begin + band.end}, block, next);
        block = next;
      }
    }
  }

 private:
  struct Block {
    Interval columns;
    Interval taps;
    Interval depth;
  };

  Interval taps_from(int64_t tap) const {
    return {tap, std::min(tap + gemm_.block_taps_, gemm_.taps())};
  }
  Interval depth_from(int64_t depth) const {
    return {depth, std::min(depth + gemm_.block_depth_, problem_.depth)};
  }

  Block first_block(Interval columns) const {
    const int64_t width = kernels_.panel_width;
    int64_t count = columns.size();
    if (count > gemm_.block_columns_) {
      count = round_up(even_size(count, gemm_.block_columns_), width);
    } else if (gemm_.method_ == Method::tiles_in_place && count > width && is_ragged(count)) {
      count -= count % width;  // Only the last panel need be copied.
    }
    return {{columns.begin, columns.begin + count}, taps_from(0), depth_from(0)};
  }

  Block block_after(const Block& block, int64_t last_column) const {
    if (block.depth.end < problem_.depth) {
      return {block.columns, block.taps, depth_from(block.depth.end)};
    }
    if (block.taps.end < gemm_.taps()) {
      return {block.columns, taps_from(block.taps.end), depth_from(0)};
    }
    return first_block({block.columns.end, last_column});
  }

  bool is_ragged(int64_t columns) const { return (columns & (kernels_.lanes - 1)) != 0; }

  int64_t offset_of(const Stream& stream, int64_t row, int64_t column) const {
    int64_t offset = stream.offset + row * stream.steps.back() + column * stream.column_step;
    int64_t rest = matrix_;
    for (size_t axis = problem_.extents.size() - 1; rest > 0;) {
      --axis;
      offset += rest % problem_.extents[axis] * stream.steps[axis];
      rest /= problem_.extents[axis];
    }
    return offset;
  }

  const std::byte* address_of(const Block& block) const {
    const int64_t row = block.taps.begin * problem_.depth + block.depth.begin;
    const int64_t offset =
        offset_of(problem_.b, 0, block.columns.begin) + row * problem_.b_row_step;
    return b_ + offset * b_size_;
  }

  // Gives the tile its block of `b`, in place or as a copy.
  void aim_at(const Block& block, Tile& tile) const {
    const int64_t width = kernels_.panel_width;
    const Method method = gemm_.method_;
    tile.b = address_of(block);
    tile.b_row_step = problem_.b_row_step;
    tile.b_panel_step = problem_.b.column_step * (method == Method::dots ? 1 : width);
    if (method != Method::widened_tiles && method != Method::packing_tiles &&
        (method != Method::tiles_in_place || !is_ragged(tile.columns))) {
      return;
    }
    const int64_t rows = tile.taps * tile.depth;
    for (int64_t column = 0; column < tile.columns; column += width) {
      const std::byte* from = tile.b + column * problem_.b.column_step * b_size_;
      if (method == Method::widened_tiles) {
        kernels_.widen(from, rows * width, gemm_.storage_, copy_ + column * rows);
      } else {
        kernels_.pack_panel({from, rows, std::min(width, tile.columns - column),
                             problem_.b_row_step, problem_.b.column_step},
                            copy_ + column * rows, width);
      }
    }
    tile.b = reinterpret_cast<const std::byte*>(copy_);
    tile.b_row_step = width;
    tile.b_panel_step = rows * width;
  }

  // Spreads the fetching of the next block's panels over this block's tiles.
  // Returns the bytes of each panel that one tile fetches.
  int64_t plan_prefetch(const Block& next, int64_t tiles, Tile& tile) const {
    tile.upcoming = tile.b;
    const int64_t row_bytes = kernels_.panel_width * b_size_;
    if (gemm_.method_ == Method::tiles && gemm_.rows_ <= tile_rows) {
      // A lone tile streams its block, and can only look a little ahead within it.
      tile.upcoming += streaming_lead;
      tile.upcoming_step = row_bytes;
      tile.upcoming_panel_step = tile.b_panel_step * b_size_;
      return 0;
    }
    // After the last block of a cell, this thread is likely to take the cell beside it.
    if (!problem_.panels || next.columns.begin == problem_.columns) return 0;
    tile.upcoming = address_of(next);
    tile.upcoming_panel_step = problem_.b.column_step * row_bytes;
    tile.upcoming_step = std::min(line_bytes, divide_up(row_bytes, tiles));
    return tile.upcoming_step * tile.taps * tile.depth;
  }

  void multiply(const Tile& tile) const {
    if (gemm_.method_ == Method::dots) return kernels_.dot(tile);
    if (gemm_.is_one_row()) return kernels_.multiply_row(tile, gemm_.storage_);
    kernels_.multiply(tile);
  }

  void run_block(Interval band, const Block& block, const Block& next) {
    const bool is_last = next.columns.begin != block.columns.begin;
    for (size_t i = 0; i < problem_.members.size(); ++i) {
      const Stream& member = problem_.members[i];
      corner_[i] = output_.locate(i, offset_of(member, band.begin, block.columns.begin),
                                  member.steps.back(), member.column_step);
    }
    Finish finish = output_.finish_at(corner_);
    Tile tile{.columns = block.columns.size(),
              .taps = block.taps.size(),
              .depth = block.depth.size(),
              .a_offsets = table_,
              .c = Output::sums_at(corner_),
              .c_row_step = corner_[0].row,
              .accumulate = block.taps.begin > 0 || block.depth.begin > 0,
              .finish = is_last ? &finish : nullptr};
    aim_at(block, tile);
    const int64_t tiles = divide_up(band.size(), tile_rows);
    const int64_t prefetched = plan_prefetch(next, tiles, tile);
    tile.a = a_ + offset_of(problem_.a, band.begin, block.columns.begin) + block.depth.begin;
    const int64_t a_step = problem_.a.steps.back();
    std::optional<Windows::Cursor> windows;
    if (problem_.windows) {
      windows.emplace(*problem_.windows, tile.a, offset_of(problem_.position, band.begin, 0),
                      block.taps, table_);
    } else {
      for (int row = 0; row < tile_rows; ++row) table_[row] = row * a_step * float_bytes;
    }

    // Tiles differ in height by one at most, since a low one is hardly quicker than a full one.
    const auto height = static_cast<int>(band.size() / tiles);
    const int64_t taller = band.size() % tiles;
    int64_t waiting = 0;
    for (int64_t index = 0; index < tiles; ++index) {
      tile.rows = height + (index < taller ? 1 : 0);
      if (windows) windows->aim_and_advance(tile);
      multiply(tile);

      tile.a = displaced(tile.a, tile.rows * a_step * float_bytes);
      tile.c += tile.rows * tile.c_row_step;
      tile.upcoming += prefetched;
      for (Addend& addend : finish.addends) addend.data += tile.rows * addend.row_step;
      waiting += tile.rows;
      if (is_last && output_.needs_completion() &&
          (waiting * tile.columns >= sums_of_completion || index + 1 == tiles)) {
        output_.complete(corner_, waiting, tile.columns);
        output_.move_down(corner_, waiting);
        waiting = 0;
      }
    }
  }

  const Gemm& gemm_;
  const Problem& problem_;
  const Microkernels& kernels_;
  const Output& output_;
  const float* a_;
  const std::byte* b_;
  int64_t b_size_ = gemm_.storage_ == DType::f32 ? float_bytes : narrow_bytes;
  Strided* corner_;
  int64_t* table_;
  float* copy_;
  int64_t matrix_ = 0;
};

void Gemm::run(const float* a, const std::byte* b, const Output& output, std::byte* scratch,
               ThreadPool& threads) const {
  threads.run(tasks_, [&](int64_t task, int thread) {
    Worker worker(*this, a, b, output, scratch + thread * worker_bytes_);
    const Interval cells = part_of(batch_ * row_parts_ * column_parts_, tasks_, task);
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      const int64_t band = cell / column_parts_;
      worker.run_cell(band / row_parts_, part_of(rows_, row_parts_, band % row_parts_),
                      part_of(problem_.columns, column_parts_, cell % column_parts_, column_unit_));
    }
  });
}

}  // namespace ringlet::cpu
