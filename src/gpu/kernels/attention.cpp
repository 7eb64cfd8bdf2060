// Attention by online softmax, so that the scores never reach the device's memory.
//
// A score that is NaN or infinite, or a row that is all masked, makes the row's total of weights
// NaN or zero. The division by that total is then NaN, as the softmax would be.
#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm.hpp"
#include "gpu/kernels/tensor_cores.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t max_decode_queries = 8;  // More than this share their keys and values in tiles.
constexpr int64_t attention_side = 64;

constexpr std::string_view weighing_text = R"(
PARAMETER Index width;
PARAMETER int zero_nan;

// What scores are shifted by, given the highest so far.
DEVICE f32 shift_for(f32 top) { return top == LOWEST ? 0 : top; }

DEVICE void conclude(const Arguments p, Index row, Index column, f32 sum, f32 total) {
  write_y(row * p.width + column, p.zero_nan && !(total > 0) ? 0 : sum / total);
}
)";

// Rows walks the batch and the queries. The steps are along the depth, the keys and the width.
constexpr std::string_view scores_text = R"(
PARAMETER Index keys, depth, q_step, k_step, k_key_step, v_key_step, v_step;
PARAMETER int k_along_depth;

typedef struct { Index begin, end; } KeyRange;

DEVICE KeyRange seen_by(const Arguments p, Rows row) {
  const i64 begin = begin_of(row), end = end_of(row);
  KeyRange seen;
  seen.begin = begin < 0 ? 0 : begin > p.keys ? p.keys : (Index)begin;
  seen.end = end < seen.begin ? seen.begin : end > p.keys ? p.keys : (Index)end;
  return seen;
}

// The least range that has every key which one of these rows sees.
DEVICE KeyRange seen_by_any(const Arguments p, Index first_row, Index count) {
  KeyRange seen = {IS_BOUNDED ? p.keys : 0, IS_BOUNDED ? 0 : p.keys};
  for (Index i = 0; IS_BOUNDED && i < count; ++i) {
    const KeyRange own = seen_by(p, locate_Rows(p, first_row + i));
    if (own.begin == own.end) continue;
    seen.begin = lesser(seen.begin, own.begin);
    if (own.end > seen.end) seen.end = own.end;
  }
  return seen;
}

DEVICE f32 score_of(const Arguments p, Rows row, Index key, f32 product) {
  const KeyRange seen = seen_by(p, row);
  if (key < seen.begin || key >= seen.end) return LOWEST;
  return decode(formula(p, encode(product), row, locate_Keys(p, key)));
}
)";

// Decode attention. A group has one query and a split of 256 of the keys that it sees. If there are
// more splits, it leaves its softmax state in `partials`: its sums, its top score and its total
// weight.
constexpr std::string_view decode_attention_text = R"(
PARAMETER f32* partials;
PARAMETER Divisor splits;

#define plus(a, b) ((a) + (b))

KERNEL {
  SHARED f32 products[8][THREADS + 4], weights[THREADS], slots[THREADS];
  Index row = GROUP;
  const Index split = peel(&row, p.splits);
  const Rows at = locate_Rows(p, row);
  const KeyRange seen = seen_by(p, at);
  const Index first = seen.begin + lesser(split * THREADS, seen.end - seen.begin);
  const int count = (int)lesser(seen.end - first, THREADS);
  const Lanes lanes = {THREAD, THREADS, 0};

  // Each product is summed in eight pieces, by neighbouring threads if the key is contiguous.
  for (int pass = 0; pass < 8; ++pass) {
    const int key = p.k_along_depth ? pass * (THREADS / 8) + THREAD / 8 : THREAD;
    const int piece = p.k_along_depth ? THREAD % 8 : pass;
    f32 sum = 0;
    UNROLL_SOME for (Index d = piece; d < (key < count ? p.depth : 0); d += 8) {
      const f32 element = read_k(at.k + (first + key) * p.k_key_step + d * p.k_step);
      sum = fma(read_q(at.q + d * p.q_step), element, sum);
    }
    products[piece][key] = sum;
  }
  sync_shared();
  f32 product = 0;
  UNROLL for (int piece = 0; piece < 8; ++piece) product += products[piece][THREAD];
  const f32 score = score_of(p, at, first + THREAD, product);
  const f32 sink = split == 0 && THREAD == 0 ? sink_of(at) : LOWEST;
  f32 top = fmax(score, sink);
  COMBINE_LANES(fmax, top, slots, lanes)
  f32 total = exp(score - shift_for(top));
  weights[THREAD] = total;
  total += exp(sink - shift_for(top));
  COMBINE_LANES(plus, total, slots, lanes)

  // 64 columns at a time, with the keys shared among four threads.
  const Index partial = GROUP * (p.width + 2);
  Index left = 0;
  do {
    const Index column = left + THREAD % 64;
    f32 sum = 0;
    UNROLL_SOME for (int key = THREAD / 64; key < (column < p.width ? count : 0); key += 4) {
      sum = fma(weights[key], read_v(at.v + (first + key) * p.v_key_step + column * p.v_step), sum);
    }
    slots[THREAD] = sum;
    sync_shared();
    if (THREAD < 64 && column < p.width) {
      sum += slots[THREAD + 64] + slots[THREAD + 128] + slots[THREAD + 192];
      if (p.splits.value == 1) {
        conclude(p, row, column, sum, total);
      } else {
        p.partials[partial + column] = sum;
      }
    }
    sync_shared();
    left += 64;
  } while (left < p.width);
  if (THREAD == 0 && p.splits.value > 1) {
    p.partials[partial + p.width] = top;
    p.partials[partial + p.width + 1] = total;
  }
}
)";

constexpr std::string_view merge_splits_text = R"(
PARAMETER const f32* partials;
PARAMETER Index count, splits;
PARAMETER Divisor columns;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index column = peel(&row, p.columns), row_stride = p.width + 2;
  GLOBAL const f32* partials = p.partials + row * p.splits * row_stride;
  f32 top = LOWEST, sum = 0, total = 0;
  for (Index split = 0; split < p.splits; ++split) top = fmax(top, partials[split * row_stride + p.width]);
  for (Index split = 0; split < p.splits; ++split, partials += row_stride) {
    const f32 factor = exp(partials[p.width] - shift_for(top));
    sum = fma(partials[column], factor, sum);
    total = fma(partials[p.width + 1], factor, total);
  }
  conclude(p, row, column, sum, total);
}
)";

// A group has 64 queries and WIDTH columns, and takes the keys 64 at a time. It rescales its sums
// whenever a row's top score rises, as in FlashAttention. A thread has 4 queries, and 4 in 64 of
// the keys or the columns.
constexpr std::string_view query_tiles_text = R"(
PARAMETER Index queries;
PARAMETER Divisor query_tiles, column_tiles;
PARAMETER int q_along_depth;

#define SPAN (WIDTH / 16)
#define OWN(thread, i) ((i) / 4 * 64 + (thread) * 4 + (i) % 4)
#define FOR_4(i) UNROLL for (int i = 0; i < 4; ++i)
#define FOR_SPAN(j) UNROLL for (int j = 0; j < SPAN; ++j)

KERNEL {
  // `lefts` has queries, and between slices a number from each thread for each of its rows.
  // `rights` has keys and then values.
  SHARED f32 lefts[DEPTH][SIDE + 4], rights[DEPTH][WIDTH + 4], weights[SIDE][SIDE + 4];
  Index head = GROUP;
  const Index first_column = peel(&head, p.column_tiles) * WIDTH;
  const Index first_query = peel(&head, p.query_tiles) * SIDE;
  const Index first_row = head * p.queries + first_query;
  const Index last_line = p.queries - first_query - 1;
  const int down = THREAD / 16, across = THREAD % 16;
  const Rows at = locate_Rows(p, first_row);

  Index loaded[4];
  f32 tops[4], totals[4], sums[4][SPAN] = {{0}};
  FOR_4(i) {
    loaded[i] = locate_Rows(p, first_row + lesser(line_of(p.q_along_depth, i), last_line)).q;
    tops[i] = sink_of(locate_Rows(p, first_row + lesser(OWN(down, i), last_line)));
    totals[i] = across == 0 ? exp(tops[i] - shift_for(tops[i])) : 0;
  }
  const KeyRange seen = seen_by_any(p, first_row, lesser(last_line + 1, SIDE));
  Index first = seen.begin;
  do {
    f32 scores[4][4] = {{0}};
    Index start = 0;
    do {
      FOR_4(i) {
        const int q_slot = depth_of(p.q_along_depth, i), k_slot = depth_of(p.k_along_depth, i);
        const Index key = first + line_of(p.k_along_depth, i);
        lefts[q_slot][line_of(p.q_along_depth, i)] =
            start + q_slot < p.depth ? read_q(loaded[i] + (start + q_slot) * p.q_step) : 0;
        rights[k_slot][line_of(p.k_along_depth, i)] =
            start + k_slot < p.depth && key < seen.end
                ? read_k(at.k + key * p.k_key_step + (start + k_slot) * p.k_step)
                : 0;
      }
      sync_shared();
      UNROLL_SOME for (int d = 0; d < DEPTH; ++d) {
        FOR_4(i) FOR_4(j) {
          scores[i][j] = fma(lefts[d][OWN(down, i)], rights[d][OWN(across, j)], scores[i][j]);
        }
      }
      sync_shared();
      start += DEPTH;
    } while (start < p.depth);

    FOR_4(i) {
      const Rows row = locate_Rows(p, first_row + lesser(OWN(down, i), last_line));
      f32 top = LOWEST;
      FOR_4(j) {
        scores[i][j] = score_of(p, row, first + OWN(across, j), scores[i][j]);
        top = fmax(top, scores[i][j]);
      }
      lefts[across][OWN(down, i)] = top;
    }
    sync_shared();
    FOR_4(i) {
      f32 top = tops[i];
      for (int other = 0; other < 16; ++other) top = fmax(top, lefts[other][OWN(down, i)]);
      const f32 factor = exp(tops[i] - shift_for(top));
      tops[i] = top;
      totals[i] *= factor;
      FOR_SPAN(j) sums[i][j] *= factor;
      FOR_4(j) {
        const f32 weight = exp(scores[i][j] - shift_for(top));
        weights[OWN(down, i)][OWN(across, j)] = weight;
        totals[i] += weight;
      }
    }

    int slice = 0;
    do {
      for (int slot = THREAD; slot < DEPTH * WIDTH; slot += THREADS) {
        const Index key = first + slice + slot / WIDTH, column = first_column + slot % WIDTH;
        rights[slot / WIDTH][slot % WIDTH] =
            key < seen.end && column < p.width ? read_v(at.v + key * p.v_key_step + column * p.v_step) : 0;
      }
      sync_shared();
      UNROLL_SOME for (int key = 0; key < DEPTH; ++key) {
        FOR_4(i) FOR_SPAN(j) {
          const f32 weight = weights[OWN(down, i)][slice + key];
          sums[i][j] = fma(weight, rights[key][OWN(across, j)], sums[i][j]);
        }
      }
      sync_shared();
      slice += DEPTH;
    } while (slice < SIDE && first + slice < seen.end);
    first += SIDE;
  } while (first < seen.end);

  FOR_4(i) lefts[across][OWN(down, i)] = totals[i];
  sync_shared();
  FOR_4(i) {
    f32 total = 0;
    for (int other = 0; other < 16; ++other) total += lefts[other][OWN(down, i)];
    FOR_SPAN(j) {
      const Index column = first_column + OWN(across, j);
      if (OWN(down, i) <= last_line && column < p.width) {
        conclude(p, first_row + OWN(down, i), column, sums[i][j], total);
      }
    }
  }
}
)";

class AttentionPlanner {
 public:
  AttentionPlanner(const ir::Attention& op, const ir::Node& node, KernelRegistry& registry)
      : terms_(op.scores, node, node.result()->dtype(), 2), zero_nan_(op.zero_nan) {
    if (op.is_bounded) of_rows_ = {"begins", "ends"};
    if (op.has_sinks) of_rows_.emplace_back("sinks");
    const DType dtype = node.result()->dtype();
    const std::span<const ir::Extent> shape = node.result()->shape();
    const ir::Range queries = shape[shape.size() - 2].range();
    width_ = shape.back().range().high <= attention_side ? attention_side : 2 * attention_side;

    Printer printer;
    printer.define("LOWEST", identity_of(ir::Combine::max, dtype)).output("y", dtype);
    printer.add(weighing_text);
    if (queries.low <= max_decode_queries &&
        node.operand(1)->shape().back().range().high > group_size) {
      merge_splits_ = printer.print(registry, "attention_merge", merge_splits_text);
    }
    printer.define("decode(x)", decoded(dtype, "x")).define("encode(x)", encoded(dtype, "x"));
    std::vector<std::string> tensors{"q", "k", "v"};
    for (size_t i = 0; i < tensors.size(); ++i) printer.input(tensors[i], node.operand(i)->dtype());
    for (const std::string& name : of_rows_) {
      printer.input(tensors.emplace_back(name), name == "sinks" ? dtype : DType::i64);
    }
    printer.define("IS_BOUNDED", op.is_bounded ? 1 : 0);
    printer.define("begin_of(row)", op.is_bounded ? "p.begins[(row).begins]" : "0");
    printer.define("end_of(row)", op.is_bounded ? "p.ends[(row).ends]" : "p.keys");
    printer.define("sink_of(row)", op.has_sinks ? "read_sinks((row).sinks)" : "LOWEST");
    printer.walk("Rows", max_axes(shape.first(shape.size() - 1)), terms_.tensors(tensors));
    printer.walk("Keys", 1, terms_.tensors(tensors));
    terms_.print(printer, {"Rows", "Keys"});
    printer.add(scores_text);
    if (queries.low <= max_decode_queries) {
      decode_attention_ = Printer(printer)
                              .add(lanes_text)
                              .print(registry, "attention_decode", decode_attention_text);
    }
    if (queries.high <= max_decode_queries) return;
    cores_ = print_core_attention(registry, printer, node);
    if (!cores_) {
      printer.define("SIDE", attention_side).define("DEPTH", 16).define("WIDTH", width_);
      query_tiles_ =
          printer.add(tile_loads_text).print(registry, "attention_tiles", query_tiles_text);
    }
  }

  void operator()(LaunchPlan& plan, const Call& call) const {
    const View& y = call.results[0];
    const int64_t queries = y.shape[y.rank() - 2];
    const int64_t width = y.shape.back();
    const int64_t rows = y.size() / width;
    if (queries > max_decode_queries && cores_) {
      const int64_t query_tiles = divide_up(queries, core_queries);
      bind(plan.add(cores_, rows / queries * query_tiles), call)
          .set("queries", queries)
          .set("query_tiles", query_tiles);
      return;
    }
    if (queries > max_decode_queries) {
      const int64_t query_tiles = divide_up(queries, attention_side);
      const int64_t column_tiles = divide_up(width, width_);
      bind(plan.add(query_tiles_, rows / queries * query_tiles * column_tiles), call)
          .set("queries", queries)
          .set("query_tiles", query_tiles)
          .set("column_tiles", column_tiles)
          .set("q_along_depth", std::abs(call.operands[0].strides.back()) == 1);
      return;
    }
    const int64_t splits = std::max<int64_t>(groups_for(call.operands[1].shape.back()), 1);
    const Place partials =
        splits > 1 ? plan.scratch(rows * splits * (width + 2), sizeof(float)) : Place{};
    bind(plan.add(decode_attention_, rows * splits), call)
        .point("partials", partials)
        .set("splits", splits);
    if (splits == 1) return;
    bind_result(plan.add(merge_splits_, groups_for(y.size())), call)
        .point("partials", partials)
        .set("count", y.size())
        .set("splits", splits)
        .set("columns", width);
  }

 private:
  // With no keys, every sum is zero.
  Launch& bind_result(Launch& launch, const Call& call) const {
    launch.point("y", Place::result()).set("width", call.results[0].shape.back());
    return launch.set("zero_nan", zero_nan_ || call.operands[1].shape.back() == 0);
  }

  Launch& bind(Launch& launch, const Call& call) const {
    Dims shape(call.results[0].shape.begin(), call.results[0].shape.end());
    const int64_t last = std::ssize(shape) - 1;
    shape[last] = call.operands[1].shape.back();
    const auto strides = [&](size_t operand) {
      return broadcast_strides(call.operands[operand], shape.size());
    };
    Dims q = strides(0);
    Dims k = strides(1);
    Dims v = strides(2);
    launch.set("q_step", q[last]).set("k_key_step", k[last]).set("v_step", v[last]);
    launch.set("k_step", k[last - 1]).set("v_key_step", v[last - 1]);
    launch.set("k_along_depth", std::abs(k[last - 1]) == 1);
    q[last] = k[last] = v[last] = k[last - 1] = v[last - 1] = 0;
    std::vector<Dims> own{q, k, v};
    for (size_t i = 0; i < of_rows_.size(); ++i) {
      const size_t operand = call.operands.size() - of_rows_.size() + i;
      launch.point(of_rows_[i], Place::operand(operand));
      own.push_back(strides(operand));
    }
    const Space space = terms_.space(call, shape, std::move(own));
    launch.walk("Rows", space.without(Dims{last})).walk("Keys", space.only(Dims{last}));
    launch.point("q", Place::operand(0))
        .point("k", Place::operand(1))
        .point("v", Place::operand(2));
    terms_.bind(launch.set("keys", shape[last]).set("depth", call.operands[0].shape.back()));
    return bind_result(launch, call);
  }

  Terms terms_;
  bool zero_nan_;
  std::vector<std::string> of_rows_;  // The names of the last operands.
  int64_t width_;
  Routine decode_attention_;
  Routine merge_splits_;
  Routine query_tiles_;
  Routine cores_;
};

}  // namespace

Kernel kernel_of(const ir::Attention& op, const ir::Node& node, KernelRegistry& registry) {
  return planned("attention", AttentionPlanner(op, node, registry));
}

}  // namespace ringlet::gpu::kernels
