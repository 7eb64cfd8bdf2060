// The one driver behind every matmul and conv. It shares a GEMM among threads, cuts each share into
// blocks that fit the cache, and feeds those to a microkernel. A weight format chooses the sizes.
#pragma once

#include <optional>
#include <vector>

#include "cpu/gemm/output.hpp"
#include "cpu/gemm/panels.hpp"
#include "cpu/gemm/windows.hpp"

namespace ringlet::cpu {

struct WeightFormat;

// For each index of the leading axes, a row of `a` times a matrix of `b`.
struct Problem {
  Dims extents;  // Of the leading axes.
  int64_t columns = 0;
  int64_t depth = 0;  // Of each tap.

  Indexing a;  // Its rows are contiguous.
  // In a conv, these find a row's taps from its position, and `a` only selects channels.
  std::optional<Windows> windows;
  Indexing position;

  const WeightFormat* format = nullptr;
  Panels panels;
  bool is_packed = false;  // Otherwise `b` is a strided matrix of float32.
  Indexing b;
  int64_t b_row_step = 0;

  std::vector<Indexing> epilogue_operands;  // Of the Output.

  // A Gemm folds the axes, after which the last is the rows and the others are the batch.
  int64_t rows() const { return extents.back(); }
  int64_t batch() const { return element_count(DimsView(extents).first(extents.size() - 1)); }
  int64_t taps() const { return windows ? windows->taps() : 1; }
};

// The loops around a microkernel. From the outside in, they are over bands of rows, blocks of `b`,
// and tiles. A block stays in L2 while the tiles of a band pass over it.
struct Blocking {
  void (*microkernel)(const Tile& tile) = nullptr;
  int64_t width = 1;  // Of the panels that it reads.

  // A block is these taps, or this depth of one tap, by these columns.
  int64_t taps = 1;
  int64_t depth = 0;
  int64_t columns = 0;
  // A band of `a` and of the result should stay in L3 between blocks, yet repay each block's fetch.
  int64_t band_rows = 128 * int64_t{tile_rows};
  int64_t tile_height = tile_rows;  // Both are multiples of `tile_rows`.
  int64_t sums_rows = tile_rows;    // Of sums that are not f32, and so wait in scratch memory.

  // Unless they are read in place, a band's rows first go to scratch memory, each with its taps
  // joined. A block must then have all the taps and the whole depth.
  enum class Left : uint8_t { in_place, copied, prepared } left = Left::in_place;
  int64_t left_row_bytes = 0;

  // Which blocks the format writes out as float32 panels, for the microkernel to read instead.
  enum class Unpack : uint8_t { none, ragged, all } unpack = Unpack::none;
  enum class Prefetch : uint8_t { none, this_block, next_block } prefetch = Prefetch::none;

  // Unless 0, the matrices are small, and a tile instead has the same row of up to this many.
  int64_t matrices = 0;

  // Unpacks one panel at a time for the float32 microkernel.
  static Blocking unpacking(const Problem& problem);
};

// Each matrix of the result is cut into cells, and a task takes a run of the cells.
struct Grid {
  int64_t tasks = 1;
  int64_t row_parts = 1;
  int64_t column_parts = 1;
  int64_t row_unit = 1;  // Cuts fall at multiples of these.
  int64_t column_unit = 1;
};

struct GemmPlan {
  Blocking blocking;
  Grid grid;
};

class Gemm {
 public:
  Gemm(Problem problem, const ThreadPool& threads);

  int64_t scratch_bytes() const { return worker_bytes_ * workers_; }
  // Each thread takes its own tasks in the order given. A caller that alternates the two has each
  // start with the weights that it read last, and that are still in its L2.
  enum class Order : uint8_t { forwards, backwards };
  void run(const std::byte* a, const std::byte* b, const Output& output, std::byte* scratch,
           ThreadPool& threads, Order order = Order::forwards) const;

 private:
  class Worker;

  void fold_rows();
  void lay_out_scratch();

  Problem problem_;
  GemmPlan plan_;
  std::optional<Blocking> fallback_;  // For a band with a row that the format cannot prepare.
  int64_t cells_ = 0;
  int64_t a_size_;  // Of an element.
  int64_t b_size_;

  // A worker's scratch holds tile pointers, and then these.
  int64_t table_offset_ = 0;
  int64_t unpacked_offset_ = 0;
  int64_t band_offset_ = 0;
  int64_t joined_offset_ = 0;
  int64_t sums_offset_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t workers_ = 1;
};

}  // namespace ringlet::cpu
