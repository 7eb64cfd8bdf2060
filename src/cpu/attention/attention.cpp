// Attention in f32, a tile of scores at a time.
//
// A head's keys are taken in blocks, with an online softmax: each row keeps its highest score so
// far and the total of its weights, and rescales its sums when a later block has a higher score. A
// tile skips the keys that none of its rows sees.
//
// Decode attention, which has few rows, reads the KV cache in place and may split its keys among
// threads. With many rows, each block is first copied into panels.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/attention/decode_kernels.hpp"
#include "cpu/attention/layout.hpp"
#include "cpu/gemm/epilogue.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/reductions.hpp"
#include "support/element.hpp"

namespace ringlet::cpu {
namespace {

// Up to this many rows, a copy into panels costs more than it saves.
constexpr int64_t max_decode_rows = 16;
// A block's keys and values together: 192 KB, which stays in any L2.
constexpr int64_t attention_block_elements = 48 * 1024;
constexpr int64_t key_unit = 64;  // A multiple of every panel width.
constexpr int64_t max_block_keys = 512;
// With fewer heads than this, few rows also divide their keys, in parts of at least this length.
// Neither depends on the number of threads, so nor does the result.
constexpr int64_t plenty_of_heads = 16;
constexpr int64_t shortest_key_part = 128;
// Each share of a head's rows copies its keys again, which takes about as long as three tiles.
constexpr int64_t fewest_tiles_of_share = 12;

constexpr float no_peak = -std::numeric_limits<float>::infinity();

// What a row knows of the keys that it has seen.
struct OnlineSoftmax {
  float peak = no_peak;
  float total = 0;  // Of exp(score - peak).
};

void scale_row(float* row, int64_t count, float factor) {
  for (int64_t i = 0; i < count; ++i) row[i] *= factor;
}

// Each is empty, rather than negative, if there is nothing in it.
Interval overlap_of(Interval a, Interval b) {
  const int64_t begin = std::clamp(a.begin, b.begin, b.end);
  return {begin, std::clamp(a.end, begin, b.end)};
}
Interval hull_of(Interval a, Interval b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

class AttentionKernel {
 public:
  explicit AttentionKernel(ir::Attention op) : op_(std::move(op)) {}

  void prepare(const Call& call) {
    depth_ = call.operands[0].shape.back();
    keys_ = call.operands[1].shape.back();
    width_ = call.results[0].shape.back();
    const int64_t fitting = attention_block_elements / (depth_ + width_) / key_unit * key_unit;
    block_keys_ = std::clamp(fitting, key_unit, max_block_keys);
    first_of_rows_ = call.operands.size() - op_.row_operand_count();
    layout_.update(call);

    const auto can_add = [&](size_t term) {
      return term > 0 && (layout_.operands[term + 2].column_step == 1 || keys_ == 1);
    };
    bool is_stale = can_add_.empty();
    for (size_t term = 0; term < can_add_.size(); ++term)
      is_stale |= can_add_[term] != can_add(term);
    if (is_stale) {
      std::vector<bool> addends;
      while (addends.size() + 2 < first_of_rows_) addends.push_back(can_add(addends.size()));
      scores_ = Epilogue::divide(op_.scores, addends);
      can_add_ = std::move(addends);
    }

    const auto lies_well = [&](size_t operand, int64_t step, int64_t length) {
      return is_decode() && step == 1 && length >= products_->lanes &&
             call.operands[operand].dtype != DType::bf16;
    };
    packs_keys_ = !lies_well(1, layout_.operands[1].row_step, depth_);
    packs_values_ = !lies_well(2, layout_.operands[2].column_step, width_);
    widens_ = (packs_keys_ && call.operands[1].dtype != DType::f32) ||
              (packs_values_ && call.operands[2].dtype != DType::f32);
    for (int row = 0; row < tile_rows; ++row) {
      query_offsets_[row] = row * layout_.operands[0].row_step * float_bytes;
      score_offsets_[row] = row * score_step() * float_bytes;
    }
  }

  void run(Call& call) const {
    if (keys_ == 0) {
      std::fill_n(call.results[0].as<float>(), row_count() * width_, 0.0F);
      return;
    }
    Job job = divide_work(call);
    const int64_t space_bytes = lay_out(nullptr).bytes;
    const int64_t state_bytes =
        whole_lines(job.key_parts * row_count() * int64_t{sizeof(OnlineSoftmax)});
    const int64_t sum_bytes = whole_lines((job.key_parts - 1) * row_count() * width_ * float_bytes);
    std::byte* scratch = call.scratch(state_bytes + sum_bytes +
                                      space_bytes * (job.tasks > 1 ? call.threads->size() : 1));
    job.softmaxes = reinterpret_cast<OnlineSoftmax*>(scratch);
    job.later_sums = reinterpret_cast<float*>(scratch + state_bytes);
    call.threads->run(job.tasks, [&](int64_t task, int worker) {
      const Workspace space = lay_out(scratch + state_bytes + sum_bytes + worker * space_bytes);
      const Interval shares =
          part_of(layout_.heads * job.key_parts * job.row_parts, job.tasks, task);
      for (int64_t share = shares.begin; share < shares.end; ++share) run_share(job, space, share);
    });
    for (int64_t head = 0; job.key_parts > 1 && head < layout_.heads; ++head) {
      for (int64_t tile = 0; tile < layout_.tiles(); ++tile) {
        conclude(job, layout_.rows_of(head, tile));
      }
    }
  }

 private:
  // One run. The first part of the keys sums into the result, and the others into `later_sums`.
  struct Job {
    const Call& call;
    int64_t key_parts = 1;
    int64_t row_parts = 1;
    int64_t tasks = 1;
    OnlineSoftmax* softmaxes = nullptr;  // [part of the keys][number of the row]
    float* later_sums = nullptr;
  };

  struct Workspace {
    float* scores;
    float* key_panels;
    float* value_panels;
    uint16_t* narrow;  // A dense block of 16-bit floats, on its way to panels.
    float* widened;
    Strided* pointers;
    int64_t bytes;
  };

  // Some keys and their values, as the microkernels will read them.
  struct Block {
    Interval keys;
    Tile scoring;
    Tile mixing;
  };

  bool is_decode() const { return layout_.groups * layout_.rows <= max_decode_rows; }
  int64_t row_count() const { return layout_.heads * layout_.groups * layout_.rows; }
  // An odd number of cache lines, so that rows do not alias.
  int64_t score_step() const { return block_keys_ + line_bytes / float_bytes; }

  template <class T>
  T element_of(const Call& call, size_t operand, const QueryRows& rows, int row) const {
    return call.operands[operand].as<T>()[layout_.operands[operand].at(rows, row)];
  }

  Interval seen_by_row(const Call& call, const QueryRows& rows, int row) const {
    if (!op_.is_bounded) return {0, keys_};
    return overlap_of({element_of<int64_t>(call, first_of_rows_, rows, row),
                       element_of<int64_t>(call, first_of_rows_ + 1, rows, row)},
                      {0, keys_});
  }

  Interval seen_by_tile(const Call& call, const QueryRows& rows) const {
    Interval seen;
    for (int row = 0; row < rows.count; ++row) seen = hull_of(seen, seen_by_row(call, rows, row));
    return seen;
  }

  Interval seen_by_head(const Call& call, int64_t head) const {
    if (!op_.is_bounded) return {0, keys_};
    Interval seen;
    for (int64_t tile = 0; tile < layout_.tiles(); ++tile) {
      seen = hull_of(seen, seen_by_tile(call, layout_.rows_of(head, tile)));
    }
    return seen;
  }

  Job divide_work(const Call& call) const {
    const int64_t heads = layout_.heads;
    int64_t keys = 0;  // Of all the heads.
    for (int64_t head = 0; head < heads; ++head) keys += seen_by_head(call, head).size();
    const int64_t work = keys * (depth_ + width_) * (layout_.groups * layout_.rows + 4) / 6;
    const int64_t wanted = task_count(*call.threads, work);
    Job job{call};
    if (is_decode()) {
      job.key_parts = std::clamp<int64_t>(keys / heads / shortest_key_part, 1,
                                          divide_up(plenty_of_heads, heads));
    } else {
      job.row_parts =
          std::clamp<int64_t>(layout_.tiles() / fewest_tiles_of_share, 1, divide_up(wanted, heads));
    }
    if (wanted > 1) job.tasks = std::min(heads * job.key_parts * job.row_parts, 4 * wanted);
    return job;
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
    take(space.narrow, widens_ ? std::max(depth_, width_) * block_keys_ : 0);
    take(space.widened, widens_ ? std::max(depth_, width_) * block_keys_ : 0);
    take(space.pointers, std::ssize(can_add_));
    return space;
  }

  // The blocks start where they would for any division of the rows.
  void run_share(const Job& job, const Workspace& space, int64_t share) const {
    const int64_t head = share / job.row_parts / job.key_parts;
    const int64_t part = share / job.row_parts % job.key_parts;
    const Interval tiles = part_of(layout_.tiles(), job.row_parts, share % job.row_parts);
    const Interval all = seen_by_head(job.call, head);
    const Interval within = part_of(all.size(), job.key_parts, part);
    const Interval keys{all.begin + within.begin, all.begin + within.end};
    const int64_t length = round_up(even_size(keys.size(), block_keys_), key_unit);
    for (int64_t first = keys.begin; first < keys.end || first == keys.begin; first += length) {
      const Interval own_keys{first, std::min(first + length, keys.end)};
      std::optional<Block> block;
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        const QueryRows rows = layout_.rows_of(head, tile);
        const Interval seen = overlap_of(seen_by_tile(job.call, rows), keys);
        const Interval here = overlap_of(seen, own_keys);
        if (here.size() > 0) {
          if (!block) block = read_block(job.call, space, head, own_keys);
          Block piece = narrowed(*block, here);
          piece.mixing.accumulate = seen.begin < first;
          score(job.call, space, piece, rows);
          mix(job, piece, rows, part);
        } else if (seen.size() == 0 && first == keys.begin) {
          start_with_nothing(job, rows, part);
        } else {
          continue;
        }
        if (job.key_parts == 1 && (seen.end <= own_keys.end || seen.size() == 0))
          conclude(job, rows);
      }
    }
  }

  // Has the tile read its `b`, which is this matrix, from panels.
  void pack_for(Tile& tile, StridedMatrix matrix, const Workspace& space, float* panels) const {
    if (tile.b_dtype != DType::f32) {
      const std::array shape{matrix.rows, matrix.columns};
      const std::array steps{matrix.row_step, matrix.column_step};
      // In the order that they lie, which for keys is usually column by column.
      const size_t outer = matrix.row_step == 1 ? 1 : 0;
      auto* narrow = reinterpret_cast<std::byte*>(space.narrow);
      copy_elements(narrow_bytes, std::array{shape[outer], shape[1 - outer]}, matrix.data,
                    std::array{steps[outer], steps[1 - outer]}, narrow,
                    std::array{shape[1 - outer], int64_t{1}});
      products_->widen(narrow, round_up(shape[0] * shape[1], products_->lanes), tile.b_dtype,
                       space.widened);
      matrix = {reinterpret_cast<std::byte*>(space.widened), shape[0], shape[1],
                outer == 0 ? shape[1] : 1, outer == 0 ? 1 : shape[0]};
    }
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
    tile.b_dtype = DType::f32;
  }

  Block read_block(const Call& call, const Workspace& space, int64_t head, Interval keys) const {
    const View& k = call.operands[1];
    const View& v = call.operands[2];
    const Addressing& key = layout_.operands[1];
    const Addressing& value = layout_.operands[2];
    Tile scoring{.depth = depth_,
                 .a_offsets = query_offsets_.data(),
                 .b = k.data + (key.heads[head] + keys.begin * key.column_step) * size_of(k.dtype),
                 .b_panel_step = key.column_step,
                 .b_dtype = k.dtype,
                 .c = space.scores,
                 .c_row_step = score_step()};
    Tile mixing{.columns = width_,
                .a = space.scores,
                .a_offsets = score_offsets_.data(),
                .b = v.data + (value.heads[head] + keys.begin * value.row_step) * size_of(v.dtype),
                .b_row_step = value.row_step,
                .b_dtype = v.dtype};
    if (packs_keys_) {
      pack_for(scoring, {scoring.b, depth_, keys.size(), key.row_step, key.column_step}, space,
               space.key_panels);
    }
    if (packs_values_) {
      pack_for(mixing, {mixing.b, keys.size(), width_, value.row_step, value.column_step}, space,
               space.value_panels);
    }
    return {keys, scoring, mixing};
  }

  // The part of a block that holds these keys. Packed keys are skipped by whole panels.
  Block narrowed(Block block, Interval keys) const {
    const int64_t unit = packs_keys_ ? products_->panel_width : 1;
    const int64_t units = (keys.begin - block.keys.begin) / unit;
    block.keys = {block.keys.begin + units * unit, keys.end};
    block.scoring.b += units * block.scoring.b_panel_step * size_of(block.scoring.b_dtype);
    block.mixing.b += units * unit * block.mixing.b_row_step * size_of(block.mixing.b_dtype);
    block.scoring.columns = block.mixing.depth = block.keys.size();
    return block;
  }

  void score(const Call& call, const Workspace& space, Block& block, const QueryRows& rows) const {
    space.pointers[0] = {reinterpret_cast<std::byte*>(space.scores), score_step(), 1};
    for (size_t i = 3; i < first_of_rows_; ++i) {
      const Addressing& other = layout_.operands[i];
      const View& view = call.operands[i];
      const int64_t offset = other.at(rows) + block.keys.begin * other.column_step;
      space.pointers[i - 2] = {view.data + offset * size_of(view.dtype), other.row_step,
                               other.column_step};
    }
    const TileEpilogue epilogue = scores_.epilogue_at(space.pointers);
    Tile tile = block.scoring;
    tile.rows = rows.count;
    tile.a = call.operands[0].as<float>() + layout_.operands[0].at(rows);
    tile.epilogue = &epilogue;
    packs_keys_ ? products_->multiply(tile) : decoding_->score(tile);
    if (!scores_.rest) return;
    scores_.rest->run(rows.count, tile.columns, space.pointers,
                      reinterpret_cast<std::byte*>(space.scores), score_step());
  }

  OnlineSoftmax& softmax_of(const Job& job, int64_t part, const QueryRows& rows, int row) const {
    return job.softmaxes[part * row_count() + layout_.number_of(rows) + row];
  }

  float* sums_of(const Job& job, int64_t part, const QueryRows& rows, int row) const {
    if (part == 0) return job.call.results[0].as<float>() + layout_.result.at(rows, row);
    return job.later_sums + ((part - 1) * row_count() + layout_.number_of(rows) + row) * width_;
  }

  void start_with_nothing(const Job& job, const QueryRows& rows, int64_t part) const {
    for (int row = 0; row < rows.count; ++row) {
      softmax_of(job, part, rows, row) = {};
      std::fill_n(sums_of(job, part, rows, row), width_, 0.0F);
    }
  }

  // Turns the scores into weights, and adds the values that they weigh to the rows' sums.
  void mix(const Job& job, Block& block, const QueryRows& rows, int64_t part) const {
    Tile& tile = block.mixing;
    tile.rows = rows.count;
    tile.c = sums_of(job, part, rows, 0);
    tile.c_row_step = part == 0 ? layout_.result.row_step : width_;
    for (int row = 0; row < rows.count; ++row) {
      const Interval seen = overlap_of(seen_by_row(job.call, rows, row), block.keys);
      float* const all = block.scoring.c + row * score_step();
      float* const scores = all + (seen.begin - block.keys.begin);
      std::fill(all, scores, 0.0F);
      std::fill(scores + seen.size(), all + tile.depth, 0.0F);
      OnlineSoftmax& softmax = softmax_of(job, part, rows, row);
      const float peak = reductions_->peak(scores, seen.size());
      if (!tile.accumulate) {
        softmax = {peak, 0};
      } else if (peak > softmax.peak) {
        raise_peak(softmax, peak, tile.c + row * tile.c_row_step);
      }
      // While every score is -inf, every weight is 0.
      const float shift = softmax.peak == no_peak ? 0 : softmax.peak;
      softmax.total += reductions_->exponentiate(scores, seen.size(), shift);
    }
    packs_values_ ? products_->multiply(tile) : decoding_->mix(tile);
  }

  void raise_peak(OnlineSoftmax& softmax, float peak, float* sums) const {
    const float factor = std::exp(softmax.peak - peak);
    softmax = {peak, softmax.total * factor};
    scale_row(sums, width_, factor);
  }

  // Joins the parts of the keys and the sink, and divides the sums by the total of their weights.
  void conclude(const Job& job, const QueryRows& rows) const {
    for (int row = 0; row < rows.count; ++row) {
      float* sums = sums_of(job, 0, rows, row);
      OnlineSoftmax softmax = softmax_of(job, 0, rows, row);
      for (int64_t part = 1; part < job.key_parts; ++part) {
        OnlineSoftmax later = softmax_of(job, part, rows, row);
        float* later_sums = sums_of(job, part, rows, row);
        if (later.peak > softmax.peak) raise_peak(softmax, later.peak, sums);
        if (softmax.peak > later.peak) raise_peak(later, softmax.peak, later_sums);
        softmax.total += later.total;
        for (int64_t i = 0; i < width_; ++i) sums[i] += later_sums[i];
      }
      if (op_.has_sinks) {
        const auto sink = element_of<float>(job.call, job.call.operands.size() - 1, rows, row);
        if (sink > softmax.peak) raise_peak(softmax, sink, sums);
        if (sink != no_peak) softmax.total += std::exp(sink - softmax.peak);
      }
      if (softmax.total > 0 || !op_.zero_nan) {
        scale_row(sums, width_, 1 / softmax.total);  // With no weight at all, this is 0 times inf.
      } else if (std::isnan(softmax.total)) {
        mix_with_zeros(job.call, rows.head, seen_by_row(job.call, rows, row), sums);
      }
    }
  }

  // Not always zero, since a value may be infinite or NaN.
  void mix_with_zeros(const Call& call, int64_t head, Interval keys, float* sums) const {
    const View& v = call.operands[2];
    const Addressing& value = layout_.operands[2];
    std::fill_n(sums, width_, 0.0F);
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      for (int64_t i = 0; i < width_; ++i) {
        const int64_t at = value.heads[head] + key * value.row_step + i * value.column_step;
        sums[i] += static_cast<float>(0 * load_real(v.dtype, v.data + at * size_of(v.dtype)));
      }
    }
  }

  ir::Attention op_;
  const Microkernels* products_ = &microkernels();
  const DecodeKernels* decoding_ = &decode_kernels();
  const ReductionRoutines* reductions_ = &reduction_routines();
  std::vector<bool> can_add_;  // What `scores_` was divided for.
  Epilogue scores_;

  AttentionLayout layout_;
  size_t first_of_rows_ = 0;  // The operand after those of the formula.
  int64_t depth_ = 0;
  int64_t keys_ = 0;
  int64_t width_ = 0;
  int64_t block_keys_ = 0;
  std::array<int64_t, tile_rows> query_offsets_{};
  std::array<int64_t, tile_rows> score_offsets_{};
  bool packs_keys_ = false;
  bool packs_values_ = false;
  bool widens_ = false;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Attention& op, const ir::Node& node) {
  if (node.result()->dtype() != DType::f32) return {};
  return make_kernel("attention", AttentionKernel(op), {Needs::unit_last_stride});
}

}  // namespace ringlet::cpu
