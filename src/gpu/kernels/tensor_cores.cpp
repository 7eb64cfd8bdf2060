#include "gpu/kernels/tensor_cores.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t fragment_side = 16;
constexpr int64_t largest_head =
    128;  // A larger one's queries and sums would not fit in registers.

// A warp adds the product of [16, 16] and [16, 8] to [16, 8]. As the PTX manual lays them out, lane
// 4 * line + pair has these elements, where each u32 is two neighbours in depth:
//
//   left[i]    row line + 8 * (i % 2), depth 2 * pair + 8 * (i / 2)
//   right[i]   column line, depth 2 * pair + 8 * i
//   sums[i]    row line + 8 * (i / 2), column 2 * pair + i % 2
//
// So the sums of two neighbouring products are, once rounded, the left factor of another.
constexpr std::string_view fragments_text = R"(
DEVICE void multiply_fragments(f32* sums, const u32* left, const u32* right) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." FACTOR "." FACTOR ".f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),
                 "r"(right[0]), "r"(right[1]));
}

#define FOR(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define PAIR(low, high) ((u32)(low) | (u32)(high) << 16)
// Zero stands for whatever is past the `count` elements that are left.
#define READ_PAIR(factor, at, step, count) \
  PAIR((count) > 0 ? factor(at) : 0, (count) > 1 ? factor((at) + (step)) : 0)
#define NEIGHBOUR(value, distance) __shfl_xor_sync(0xffffffffu, value, distance)
)";

// A warp has 16 queries, and the group takes the keys 64 at a time. The padding of each tile puts
// the 32 words that a warp reads in 32 banks.
constexpr std::string_view core_attention_text = R"(
PARAMETER Index queries;
PARAMETER Divisor query_tiles;

KERNEL {
  SHARED u32 keys[64][DEPTH / 2 + 4], values[32][WIDTH + 8];
  Index head = GROUP;
  const int line = THREAD % 32 / 4, pair = THREAD % 4;
  const Index first_query = peel(&head, p.query_tiles) * QUERIES;
  const Index query = first_query + THREAD / 32 * 16 + line;
  const KeyRange seen =
      seen_by_any(p, head * p.queries + first_query, lesser(p.queries - first_query, QUERIES));

  Rows rows[2];
  u32 queries[DEPTH / 16][4];
  f32 tops[2], totals[2], sums[WIDTH / 8][4] = {{0}};
  FOR(i, 2) {
    rows[i] = locate_Rows(p, head * p.queries + lesser(query + 8 * i, p.queries - 1));
    tops[i] = sink_of(rows[i]);
    totals[i] = pair == 0 ? exp(tops[i] - shift_for(tops[i])) : 0;
    FOR(j, DEPTH / 8) {
      const int d = 8 * j + 2 * pair;
      queries[j / 2][j % 2 * 2 + i] = READ_PAIR(q_factor, rows[i].q + d * p.q_step, p.q_step, p.depth - d);
    }
  }

  for (Index first = seen.begin; first < seen.end; first += 64) {
    FOR(pass, DEPTH / 8) {
      const int slot = pass * THREADS + THREAD;
      const int key = p.k_along_depth ? slot / (DEPTH / 2) : slot % 64;
      const int d = 2 * (p.k_along_depth ? slot % (DEPTH / 2) : slot / 64);
      const Index at = rows[0].k + (first + key) * p.k_key_step + d * p.k_step;
      keys[key][d / 2] = READ_PAIR(k_factor, at, p.k_step, first + key < seen.end ? p.depth - d : 0);
    }
    FOR(pass, WIDTH / 8) {
      const int slot = pass * THREADS + THREAD;
      const int key = slot / WIDTH * 2, column = slot % WIDTH;
      const Index at = rows[0].v + (first + key) * p.v_key_step + column * p.v_step;
      values[key / 2][column] =
          READ_PAIR(v_factor, at, p.v_key_step, column < p.width ? seen.end - first - key : 0);
    }
    sync_shared();

    f32 scores[8][4] = {{0}};
    FOR(j, 8) FOR(d, DEPTH / 16) {
      const u32 right[2] = {keys[8 * j + line][8 * d + pair], keys[8 * j + line][8 * d + pair + 4]};
      multiply_fragments(scores[j], queries[d], right);
    }

    u32 weights[4][4];
    FOR(i, 2) {
      f32 top = tops[i];
      FOR(j, 8) FOR(e, 2) {
        const Index key = first + 8 * j + 2 * pair + e;
        scores[j][2 * i + e] = score_of(p, rows[i], key, scores[j][2 * i + e]);
        top = fmax(top, scores[j][2 * i + e]);
      }
      top = fmax(top, NEIGHBOUR(top, 1));
      top = fmax(top, NEIGHBOUR(top, 2));
      const f32 shift = shift_for(top), factor = exp(tops[i] - shift);
      tops[i] = top;
      totals[i] *= factor;
      FOR(j, WIDTH / 8) FOR(e, 2) sums[j][2 * i + e] *= factor;
      FOR(j, 8) {
        const f32 low = exp(scores[j][2 * i] - shift), high = exp(scores[j][2 * i + 1] - shift);
        totals[i] += low + high;
        weights[j / 2][j % 2 * 2 + i] = PAIR(rounded(low), rounded(high));
      }
    }

    FOR(j, WIDTH / 8) FOR(k, 4) {
      const int column = 8 * j + line;
      const u32 right[2] = {values[8 * k + pair][column], values[8 * k + pair + 4][column]};
      multiply_fragments(sums[j], weights[k], right);
    }
    sync_shared();
  }

  FOR(i, 2) {
    totals[i] += NEIGHBOUR(totals[i], 1);
    totals[i] += NEIGHBOUR(totals[i], 2);
  }
  FOR(i, 2) FOR(j, WIDTH / 8) FOR(e, 2) {
    const int column = 8 * j + 2 * pair + e;
    if (query + 8 * i < p.queries && column < p.width) {
      conclude(p, head * p.queries + query + 8 * i, column, sums[j][2 * i + e], totals[i]);
    }
  }
}
)";

int64_t in_fragments(int64_t extent) {
  return divide_up(std::max<int64_t>(extent, 1), fragment_side) * fragment_side;
}

}  // namespace

Routine print_core_attention(KernelRegistry& registry, Printer printer, const ir::Node& attention) {
  const DType dtype = attention.result()->dtype();
  const DType factor = dtype == DType::f32 ? registry.hardware().narrow : dtype;
  const int64_t depth = attention.operand(0)->shape().back().range().high;
  const int64_t width = attention.result()->shape().back().range().high;
  if (!registry.hardware().has_tensor_cores || (factor != DType::f16 && factor != DType::bf16) ||
      depth > largest_head || width > largest_head) {
    return nullptr;
  }
  printer.define("DEPTH", in_fragments(depth)).define("WIDTH", in_fragments(width));
  printer.define("FACTOR", factor == DType::f16 ? R"("f16")" : R"("bf16")");
  printer.define("rounded(x)", encoded(factor, "x")).define("QUERIES", core_queries);
  for (size_t operand = 0; operand < 3; ++operand) {
    const char name = std::string_view("qkv")[operand];
    printer.define(fmt::format("{}_factor(at)", name),
                   attention.operand(operand)->dtype() == factor
                       ? fmt::format("p.{}[at]", name)
                       : fmt::format("rounded(read_{}(at))", name));
  }
  return printer.add(fragments_text).print(registry, "attention_cores", core_attention_text);
}

}  // namespace ringlet::gpu::kernels
