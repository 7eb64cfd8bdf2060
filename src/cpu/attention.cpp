// Attention on f32, a tile of scores at a time.
//
// A "head" is one matrix of keys and one of values, with every row of queries that shares them. Its
// keys are taken in blocks. Each row keeps the highest score that it has seen and the total of its
// weights, and rescales its sums when a later block has a higher score.
//
// A few rows read the keys and values where they lie. Many rows first copy a block into panels.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/products/output.hpp"
#include "cpu/products/panels.hpp"
#include "cpu/simd/reductions.hpp"

namespace ringlet::cpu {
namespace {

// Up to this many rows, a copy into panels costs more than it saves.
constexpr int64_t most_attending_in_place = 2 * int64_t{tile_rows};
// Up to this many rows each take their own pass over the values, which reads memory in order.
constexpr int most_rows_apart = 3;
// A block's keys and values together: 192 KB, which stays in any L2.
constexpr int64_t attention_block_elements = 48 * 1024;
constexpr int64_t key_unit = 64;  // A multiple of every panel width.
constexpr int64_t most_block_keys = 512;
// With fewer heads than this, few rows also divide their keys, in parts of at least this length.
// Neither depends on the number of threads, so nor does the result.
constexpr int64_t plenty_of_heads = 16;
constexpr int64_t shortest_key_part = 128;
// Each share of a head's rows copies its keys again, which takes about as long as three tiles.
constexpr int64_t fewest_tiles_of_share = 12;

constexpr float no_peak = -std::numeric_limits<float>::infinity();

// What a row knows of the keys that it has seen.
struct Tally {
  float peak;
  float total;  // Of exp(score - peak).
};

// Where a tensor's elements are, in elements.
struct Addressing {
  Dims heads;
  Dims groups;  // Of rows that are `row_step` apart.
  int64_t row_step = 0;
  int64_t column_step = 0;

  int64_t at(int64_t head, int64_t group, int64_t row) const {
    return heads[head] + groups[group] + row * row_step;
  }
};

void scale_row(float* row, int64_t count, float factor) {
  for (int64_t i = 0; i < count; ++i) row[i] *= factor;
}

class AttentionKernel {
 public:
  explicit AttentionKernel(ir::Attention op)
      : op_(std::move(op)), products_(&microkernels()), reductions_(&reduction_routines()) {}

  void prepare(const Call& call) {
    depth_ = call.operands[0].shape.back();
    keys_ = call.operands[1].shape.back();
    width_ = call.results[0].shape.back();
    sort_axes(call);
    std::vector<bool> can_add{false};
    for (const Addressing& other : others_) can_add.push_back(other.column_step == 1 || keys_ == 1);
    if (can_add != can_add_) scores_ = Epilogue::divide(op_.scores, can_add);
    can_add_ = std::move(can_add);
    divide_work(*call.threads);
  }

  void run(Call& call) const {
    if (keys_ == 0) {
      std::fill_n(call.results[0].as<float>(), result_rows_ * width_, 0.0F);
      return;
    }
    const int64_t room = lay_out(nullptr).bytes;
    const int64_t tally_bytes = whole_lines(key_parts_ * result_rows_ * int64_t{sizeof(Tally)});
    const int64_t sum_bytes = whole_lines((key_parts_ - 1) * result_rows_ * width_ * float_bytes);
    std::byte* scratch =
        call.scratch(tally_bytes + sum_bytes + room * (tasks_ > 1 ? call.threads->size() : 1));
    const Shared shared{call, reinterpret_cast<Tally*>(scratch),
                        reinterpret_cast<float*>(scratch + tally_bytes)};
    call.threads->run(tasks_, [&](int64_t task, int worker) {
      const Workspace space = lay_out(scratch + tally_bytes + sum_bytes + worker * room);
      const Interval shares = part_of(heads_ * key_parts_ * row_parts_, tasks_, task);
      for (int64_t share = shares.begin; share < shares.end; ++share)
        run_share(shared, space, share);
    });
    for (int64_t head = 0; key_parts_ > 1 && head < heads_; ++head) {
      for (int64_t tile = 0; tile < tiles(); ++tile) conclude(shared, rows_of(head, tile));
    }
  }

 private:
  // The first part of the keys sums into the result, and the others into `later_sums`.
  struct Shared {
    const Call& call;
    Tally* tallies;  // [part of the keys][row of the result]
    float* later_sums;
  };

  struct Workspace {
    float* scores;
    float* key_panels;
    float* value_panels;
    Strided* corner;
    int64_t bytes;
  };

  // The rows of one tile.
  struct Rows {
    int64_t head, group, first;
    int count;
  };

  // A block of keys and of values, as the microkernels will read them.
  struct Block {
    Interval keys;
    Tile scoring;
    Tile mixing;
  };

  // The axes along which keys and values repeat are those of rows, and the others those of heads.
  void sort_axes(const Call& call) {
    const DimsView shape = call.results[0].shape;
    const size_t rank = shape.size();
    const Dims keys = broadcast_strides(call.operands[1], rank);
    const Dims values = broadcast_strides(call.operands[2], rank);
    Dims head_shape(rank - 1, 1);
    Dims group_shape(rank - 1, 1);
    size_t row_axis = rank - 2;
    for (size_t axis = 0; axis + 1 < rank; ++axis) {
      const bool is_shared = axis + 2 == rank || (keys[axis] == 0 && values[axis] == 0);
      (is_shared ? group_shape : head_shape)[axis] = shape[axis];
      if (is_shared && shape[axis] > 1) row_axis = axis;
    }
    rows_ = std::exchange(group_shape[row_axis], 1);
    groups_ = element_count(group_shape);
    heads_ = element_count(head_shape);
    result_rows_ = heads_ * groups_ * rows_;

    const auto addressing = [&](const Dims& strides, size_t rows) {
      return Addressing{offsets_of(head_shape, strides), offsets_of(group_shape, strides),
                        strides[rows], strides.back()};
    };
    query_ = addressing(broadcast_strides(call.operands[0], rank), row_axis);
    key_ = addressing(keys, rank - 2);
    value_ = addressing(values, rank - 2);
    result_row_ = addressing(dense_strides(shape.first(rank - 1)), row_axis);
    others_.clear();
    for (const View& other : call.operands.subspan(3)) {
      others_.push_back(addressing(broadcast_strides(other, rank), row_axis));
    }
  }

  void divide_work(const ThreadPool& threads) {
    const int64_t sharing = groups_ * rows_;
    const bool is_few = sharing <= most_attending_in_place;
    packs_keys_ = !is_few || key_.row_step != 1;
    packs_values_ = !is_few || value_.column_step != 1 || width_ % products_->lanes != 0;
    const int64_t fitting = attention_block_elements / (depth_ + width_) / key_unit * key_unit;
    block_keys_ = std::clamp(fitting, key_unit, most_block_keys);

    key_parts_ = std::max<int64_t>(
        is_few ? std::min(divide_up(plenty_of_heads, heads_), keys_ / shortest_key_part) : 1, 1);
    const int64_t work = heads_ * keys_ * (depth_ + width_) * (sharing + 4) / 6;
    const int64_t wanted = task_count(threads, work);
    row_parts_ = std::max<int64_t>(
        is_few ? 1 : std::min(divide_up(wanted, heads_), tiles() / fewest_tiles_of_share), 1);
    tasks_ = wanted > 1 ? std::min(heads_ * key_parts_ * row_parts_, 4 * wanted) : 1;

    for (int row = 0; row < tile_rows; ++row) {
      query_offsets_[row] = row * query_.row_step * float_bytes;
      score_offsets_[row] = row * score_step() * float_bytes;
    }
  }

  int64_t tiles() const { return groups_ * divide_up(rows_, tile_rows); }
  // An odd number of cache lines, so that rows do not alias.
  int64_t score_step() const { return block_keys_ + line_bytes / float_bytes; }

  Rows rows_of(int64_t head, int64_t tile) const {
    const int64_t of_group = divide_up(rows_, tile_rows);
    const Interval rows = part_of(rows_, of_group, tile % of_group);
    return {head, tile / of_group, rows.begin, static_cast<int>(rows.size())};
  }

  Workspace lay_out(std::byte* memory) const {
    Workspace space{};
    const auto take = [&]<class T>(T*& array, int64_t count) {
      if (memory != nullptr) array = reinterpret_cast<T*>(memory + space.bytes);
      space.bytes += whole_lines(count * static_cast<int64_t>(sizeof(T)));
    };
    take(space.scores, tile_rows * score_step());
    take(space.key_panels, packs_keys_ ? depth_ * block_keys_ : 0);
    take(space.value_panels, packs_values_ ? round_up(width_, key_unit) * block_keys_ : 0);
    take(space.corner, std::ssize(others_) + 1);
    return space;
  }

  void run_share(const Shared& shared, const Workspace& space, int64_t share) const {
    const int64_t head = share / row_parts_ / key_parts_;
    const int64_t part = share / row_parts_ % key_parts_;
    const Interval own_tiles = part_of(tiles(), row_parts_, share % row_parts_);
    const Interval keys = part_of(keys_, key_parts_, part, key_unit);
    const int64_t length = round_up(even_size(keys.size(), block_keys_), key_unit);
    for (int64_t first = keys.begin; first < keys.end; first += length) {
      const Interval own_keys{first, std::min(first + length, keys.end)};
      Block block = read_block(shared.call, space, head, own_keys);
      block.mixing.accumulate = first > keys.begin;
      for (int64_t tile = own_tiles.begin; tile < own_tiles.end; ++tile) {
        const Rows rows = rows_of(head, tile);
        score(shared.call, space, block, rows);
        mix(shared, block, rows, part);
        if (key_parts_ == 1 && own_keys.end == keys_) conclude(shared, rows);
      }
    }
  }

  // Has the tile read the matrix from panels, which this fills.
  void pack_for(Tile& tile, StridedMatrix matrix, float* panels) const {
    const int64_t width = products_->panel_width;
    const int64_t columns = matrix.columns;
    for (int64_t left = 0; left < columns; left += width) {
      matrix.columns = std::min(width, columns - left);
      products_->pack_panel(matrix, panels + left * matrix.rows, width);
      matrix.data += width * matrix.column_step * float_bytes;
    }
    tile.b = tile.upcoming = reinterpret_cast<const std::byte*>(panels);
    tile.b_row_step = width;
    tile.b_panel_step = matrix.rows * width;
  }

  Block read_block(const Call& call, const Workspace& space, int64_t head, Interval keys) const {
    const int64_t first_key = key_.heads[head] + keys.begin * key_.column_step;
    const int64_t first_value = value_.heads[head] + keys.begin * value_.row_step;
    Tile scoring{.columns = keys.size(),
                 .depth = depth_,
                 .a_offsets = query_offsets_.data(),
                 .b = call.operands[1].data + first_key * float_bytes,
                 .b_panel_step = key_.column_step,
                 .c = space.scores,
                 .c_row_step = score_step()};
    Tile mixing{.columns = width_,
                .depth = keys.size(),
                .a = space.scores,
                .a_offsets = score_offsets_.data(),
                .b = call.operands[2].data + first_value * float_bytes,
                .b_row_step = value_.row_step,
                .b_panel_step = products_->panel_width,
                .c_row_step = result_row_.row_step * width_};
    if (packs_keys_) {
      pack_for(scoring, {scoring.b, depth_, keys.size(), key_.row_step, key_.column_step},
               space.key_panels);
    }
    if (packs_values_) {
      pack_for(mixing, {mixing.b, keys.size(), width_, value_.row_step, value_.column_step},
               space.value_panels);
    } else {
      mixing.upcoming = mixing.b;
    }
    return {keys, scoring, mixing};
  }

  void score(const Call& call, const Workspace& space, const Block& block, const Rows& rows) const {
    space.corner[0] = {reinterpret_cast<std::byte*>(space.scores), score_step(), 1};
    for (size_t i = 0; i < others_.size(); ++i) {
      const Addressing& other = others_[i];
      const View& view = call.operands[i + 3];
      const int64_t offset =
          other.at(rows.head, rows.group, rows.first) + block.keys.begin * other.column_step;
      space.corner[i + 1] = {view.data + offset * size_of(view.dtype), other.row_step,
                             other.column_step};
    }
    const Finish finish = scores_.finish_at(space.corner);
    Tile tile = block.scoring;
    tile.rows = rows.count;
    tile.a = call.operands[0].as<float>() + query_.at(rows.head, rows.group, rows.first);
    tile.finish = &finish;
    packs_keys_ ? products_->multiply(tile) : products_->dot(tile);
    if (!scores_.rest) return;
    scores_.rest->run(rows.count, tile.columns, space.corner,
                      reinterpret_cast<std::byte*>(space.scores), score_step());
  }

  float* sums_of(const Shared& shared, int64_t part, int64_t row) const {
    if (part == 0) return shared.call.results[0].as<float>() + row * width_;
    return shared.later_sums + ((part - 1) * result_rows_ + row) * width_;
  }

  // Turns the scores into weights, and adds the values that they weigh to the rows' sums.
  void mix(const Shared& shared, Block& block, const Rows& rows, int64_t part) const {
    Tile& tile = block.mixing;
    const int64_t first = result_row_.at(rows.head, rows.group, rows.first);
    tile.rows = rows.count;
    tile.c = sums_of(shared, part, first);
    for (int row = 0; row < rows.count; ++row) {
      float* scores = block.scoring.c + row * score_step();
      Tally& tally = shared.tallies[part * result_rows_ + first + row * result_row_.row_step];
      const float peak = reductions_->peak(scores, tile.depth);
      if (!tile.accumulate) {
        tally = {peak, 0};
      } else if (peak > tally.peak) {
        raise_peak(tally, peak, tile.c + row * tile.c_row_step);
      }
      // While every score is -inf, every weight is 0.
      const float shift = tally.peak == no_peak ? 0 : tally.peak;
      tally.total += reductions_->exponentiate(scores, tile.depth, shift);
    }
    rows.count <= most_rows_apart ? mix_rows_apart(tile) : products_->multiply(tile);
  }

  void mix_rows_apart(Tile tile) const {
    for (int row = 0; row < tile.rows; ++row, tile.a += score_step(), tile.c += tile.c_row_step) {
      products_->multiply_row(tile, DType::f32);
    }
  }

  void raise_peak(Tally& tally, float peak, float* sums) const {
    const float factor = std::exp(tally.peak - peak);
    tally = {peak, tally.total * factor};
    scale_row(sums, width_, factor);
  }

  // Joins the parts of the keys, and divides the sums by the total of their weights.
  void conclude(const Shared& shared, const Rows& rows) const {
    for (int index = 0; index < rows.count; ++index) {
      const int64_t row = result_row_.at(rows.head, rows.group, rows.first + index);
      float* sums = sums_of(shared, 0, row);
      Tally tally = shared.tallies[row];
      for (int64_t part = 1; part < key_parts_; ++part) {
        Tally later = shared.tallies[part * result_rows_ + row];
        float* later_sums = sums_of(shared, part, row);
        if (later.peak > tally.peak) raise_peak(tally, later.peak, sums);
        if (tally.peak > later.peak) raise_peak(later, tally.peak, later_sums);
        tally.total += later.total;
        for (int64_t i = 0; i < width_; ++i) sums[i] += later_sums[i];
      }
      if (tally.total > 0 || !op_.zero_nan) {
        scale_row(sums, width_, 1 / tally.total);  // With no weight at all, this is 0 times inf.
      } else if (std::isnan(tally.total)) {
        mix_with_zeros(shared.call, rows.head, sums);
      }
    }
  }

  // Not always zero, since a value may be infinite or NaN.
  void mix_with_zeros(const Call& call, int64_t head, float* sums) const {
    std::fill_n(sums, width_, 0.0F);
    for (int64_t key = 0; key < keys_; ++key) {
      const float* row = call.operands[2].as<float>() + value_.heads[head] + key * value_.row_step;
      for (int64_t i = 0; i < width_; ++i) sums[i] += 0 * row[i * value_.column_step];
    }
  }

  ir::Attention op_;
  const Microkernels* products_;
  const ReductionRoutines* reductions_;
  std::vector<bool> can_add_;  // What `scores_` was divided for.
  Epilogue scores_;

  int64_t depth_ = 0;
  int64_t keys_ = 0;
  int64_t width_ = 0;
  int64_t heads_ = 0;
  int64_t groups_ = 0;  // Of a head.
  int64_t rows_ = 0;    // Of a group.
  int64_t result_rows_ = 0;
  Addressing query_, key_, value_;
  Addressing result_row_;  // Counts rows, rather than elements.
  std::vector<Addressing> others_;
  std::array<int64_t, tile_rows> query_offsets_{};
  std::array<int64_t, tile_rows> score_offsets_{};

  bool packs_keys_ = false;
  bool packs_values_ = false;
  int64_t block_keys_ = 0;
  int64_t key_parts_ = 1;
  int64_t row_parts_ = 1;
  int64_t tasks_ = 1;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Attention& op, const ir::Node& node) {
  if (node.result()->dtype() != DType::f32) return {};
  return make_kernel("attention", AttentionKernel(op), {Needs::unit_last_stride});
}

}  // namespace ringlet::cpu
