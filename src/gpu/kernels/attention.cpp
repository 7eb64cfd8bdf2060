// Attention, whose scores never reach the device's memory.
//
// A score that is NaN or infinite, or a row that is all masked, makes the row's total of weights
// NaN or zero. The division by that total is then NaN, as the softmax would be.
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/products.hpp"
#include "gpu/kernels/teams.hpp"
#include "gpu/kernels/tensor_cores.hpp"
#include "gpu/kernels/types.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t most_lone_queries = 8;  // More than this share their keys and values in tiles.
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

DEVICE f32 score_of(const Arguments p, Rows row, Index key, f32 product) {
  return key < p.keys ? decode(formula(p, encode(product), row, locate_Keys(p, key))) : LOWEST;
}
)";

// For decoding. A group has one query and 256 keys. If the query has more, it leaves its sums, its
// top score and its total weight in `shares`.
constexpr std::string_view lone_query_text = R"(
PARAMETER f32* shares;
PARAMETER Divisor parts;

#define plus(a, b) ((a) + (b))

KERNEL {
  SHARED f32 products[8][THREADS + 4], weights[THREADS], slots[THREADS];
  Index row = GROUP;
  const Index first = peel(&row, p.parts) * THREADS;
  const int count = (int)lesser(p.keys - first, THREADS);
  const Rows at = locate_Rows(p, row);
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
  f32 top = score;
  COMBINE_LANES(fmax, top, slots, lanes)
  f32 total = exp(score - shift_for(top));
  weights[THREAD] = total;
  COMBINE_LANES(plus, total, slots, lanes)

  // 64 columns at a time, with the keys shared among four threads.
  const Index share = GROUP * (p.width + 2);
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
      if (p.parts.value == 1) {
        conclude(p, row, column, sum, total);
      } else {
        p.shares[share + column] = sum;
      }
    }
    sync_shared();
    left += 64;
  } while (left < p.width);
  if (THREAD == 0 && p.parts.value > 1) {
    p.shares[share + p.width] = top;
    p.shares[share + p.width + 1] = total;
  }
}
)";

constexpr std::string_view join_shares_text = R"(
PARAMETER const f32* shares;
PARAMETER Index count, parts;
PARAMETER Divisor columns;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index column = peel(&row, p.columns), pitch = p.width + 2;
  GLOBAL const f32* shares = p.shares + row * p.parts * pitch;
  f32 top = LOWEST, sum = 0, total = 0;
  for (Index part = 0; part < p.parts; ++part) top = fmax(top, shares[part * pitch + p.width]);
  for (Index part = 0; part < p.parts; ++part, shares += pitch) {
    const f32 factor = exp(shares[p.width] - shift_for(top));
    sum = fma(shares[column], factor, sum);
    total = fma(shares[p.width + 1], factor, total);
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
    tops[i] = LOWEST;
    totals[i] = 0;
  }
  Index first = 0;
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
            start + k_slot < p.depth && key < p.keys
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
            key < p.keys && column < p.width ? read_v(at.v + key * p.v_key_step + column * p.v_step) : 0;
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
    } while (slice < SIDE && first + slice < p.keys);
    first += SIDE;
  } while (first < p.keys);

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
  AttentionPlanner(const ir::Attention& op, const ir::Node& node, Codebook& codes)
      : terms_(op.scores, node, node.result()->dtype(), 2), zero_nan_(op.zero_nan) {
    const DType dtype = node.result()->dtype();
    const std::span<const ir::Extent> shape = node.result()->shape();
    const ir::Range queries = shape[shape.size() - 2].range();
    width_ = shape.back().range().high <= attention_side ? attention_side : 2 * attention_side;

    Printer printer;
    printer.define("LOWEST", identity_of(ir::Combine::max, dtype)).output("y", dtype);
    printer.add(weighing_text);
    if (queries.low <= most_lone_queries &&
        node.operand(1)->shape().back().range().high > group_size) {
      join_shares_ = printer.print(codes, "attention_shares", join_shares_text);
    }
    printer.define("decode(x)", decoded(dtype, "x")).define("encode(x)", encoded(dtype, "x"));
    printer.input("q", dtype).input("k", dtype).input("v", dtype);
    printer.walk("Rows", most_axes(shape.first(shape.size() - 1)), terms_.tensors({"q", "k", "v"}));
    printer.walk("Keys", 1, terms_.tensors({"q", "k", "v"}));
    terms_.print(printer, {"Rows", "Keys"});
    printer.add(scores_text);
    if (queries.low <= most_lone_queries) {
      lone_query_ =
          Printer(printer).add(lanes_text).print(codes, "attention_lone", lone_query_text);
    }
    if (queries.high <= most_lone_queries) return;
    cores_ = print_core_attention(codes, printer, node);
    if (!cores_) {
      printer.define("SIDE", attention_side).define("DEPTH", 16).define("WIDTH", width_);
      query_tiles_ = printer.add(tile_loads_text).print(codes, "attention_tiles", query_tiles_text);
    }
  }

  void operator()(Plan& plan, const Call& call) const {
    const View& y = call.results[0];
    const int64_t queries = y.shape[y.rank() - 2];
    const int64_t width = y.shape.back();
    const int64_t rows = y.size() / width;
    if (queries > most_lone_queries && cores_) {
      const int64_t query_tiles = divide_up(queries, core_queries);
      bind(plan.add(cores_, rows / queries * query_tiles), call)
          .set("queries", queries)
          .set("query_tiles", query_tiles);
      return;
    }
    if (queries > most_lone_queries) {
      const int64_t query_tiles = divide_up(queries, attention_side);
      const int64_t column_tiles = divide_up(width, width_);
      bind(plan.add(query_tiles_, rows / queries * query_tiles * column_tiles), call)
          .set("queries", queries)
          .set("query_tiles", query_tiles)
          .set("column_tiles", column_tiles)
          .set("q_along_depth", std::abs(call.operands[0].strides.back()) == 1);
      return;
    }
    const int64_t parts = std::max<int64_t>(groups_for(call.operands[1].shape.back()), 1);
    const Place shares =
        parts > 1 ? plan.scratch(rows * parts * (width + 2), sizeof(float)) : Place{};
    bind(plan.add(lone_query_, rows * parts), call).point("shares", shares).set("parts", parts);
    if (parts == 1) return;
    bind_result(plan.add(join_shares_, groups_for(y.size())), call)
        .point("shares", shares)
        .set("count", y.size())
        .set("parts", parts)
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
    const Space space = terms_.space(call, shape, {q, k, v});
    launch.walk("Rows", space.without(Dims{last})).walk("Keys", space.only(Dims{last}));
    launch.point("q", Place::operand(0))
        .point("k", Place::operand(1))
        .point("v", Place::operand(2));
    terms_.bind(launch.set("keys", shape[last]).set("depth", call.operands[0].shape.back()));
    return bind_result(launch, call);
  }

  Terms terms_;
  bool zero_nan_;
  int64_t width_;
  Routine lone_query_;
  Routine join_shares_;
  Routine query_tiles_;
  Routine cores_;
};

}  // namespace

Kernel kernel_of(const ir::Attention& op, const ir::Node& node, Codebook& codes) {
  return planned("attention", AttentionPlanner(op, node, codes));
}

}  // namespace ringlet::gpu::kernels
