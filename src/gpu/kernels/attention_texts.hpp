// What all attention kernels share, and the portable ones, which attention.cpp plans.
#pragma once

#include <string_view>

namespace ringlet::gpu::kernels {

constexpr std::string_view weighing_text = R"(
PARAMETER Index width;
PARAMETER int zero_nan;

// What scores are shifted by, given the highest so far.
DEVICE f32 shift_for(f32 top) { return top == LOWEST ? 0 : top; }

DEVICE bool is_void(const Arguments p, f32 total) { return p.zero_nan && !(total > 0); }

DEVICE void conclude(const Arguments p, Index row, Index column, f32 sum, f32 total) {
  write_y(row * p.width + column, is_void(p, total) ? 0 : sum / total);
}
)";

// Rows walks the batch and the queries.
constexpr std::string_view scores_text = R"(
typedef struct { Index begin, end; } KeyRange;

DEVICE KeyRange seen_by(const Arguments p, Rows row) {
  const i64 begin = begin_of(row), end = end_of(row);
  KeyRange seen;
  seen.begin = begin < 0 ? 0 : begin > p.keys ? p.keys : (Index)begin;
  seen.end = end < seen.begin ? seen.begin : end > p.keys ? p.keys : (Index)end;
  return seen;
}

// The least range that has the keys of both. With none, it begins at p.keys and ends at 0.
DEVICE KeyRange covering(KeyRange all, KeyRange more) {
  if (more.begin >= more.end) return all;
  all.begin = lesser(all.begin, more.begin);
  if (more.end > all.end) all.end = more.end;
  return all;
}

// There must be a key. One that is not seen is read for too, so that a mask's loads have no branches.
DEVICE Reads reads_at(const Arguments p, Rows row, Index key) {
  return read_terms(p, row, locate_Keys(p, lesser(key, p.keys - 1)));
}

DEVICE f32 score_of(const Arguments p, Reads reads, KeyRange seen, Index key, f32 product) {
  const f32 score = decode(formula(p, encode(product), reads));
  return ((key >= seen.begin) & (key < seen.end)) ? score : LOWEST;
}
)";

// A row's splits each leave their softmax state in `partials`: sums, top score and total weight.
constexpr std::string_view merging_text = R"(
DEVICE void merge_splits(const Arguments p, Index row, Index column) {
  const Index splits = p.splits.value, stride = p.width + 2;
  GLOBAL const f32* partials = p.partials + row * splits * stride;
  f32 top = LOWEST, sum = 0, total = 0;
  UNROLL_SOME for (Index split = 0; split < splits; ++split) top = fmax(top, partials[split * stride + p.width]);
  UNROLL_SOME for (Index split = 0; split < splits; ++split, partials += stride) {
    const f32 factor = exp(partials[p.width] - shift_for(top));
    sum = fma(partials[column], factor, sum);
    total = fma(partials[p.width + 1], factor, total);
  }
  conclude(p, row, column, sum, total);
}
)";

// Decode attention. A group has one query and a split of up to 256 of the keys that it sees. Where
// there are waves, the last of a row's groups merges the splits, and elsewhere another launch does.
constexpr std::string_view decode_attention_text = R"(
#define plus(a, b) ((a) + (b))

KERNEL {
  SHARED f32 products[8][THREADS + 4], weights[THREADS], slots[THREADS];
  Index row = GROUP;
  const Index split = peel(&row, p.splits);
  row += p.first_row;
  const Rows at = locate_Rows(p, row);
  const KeyRange seen = seen_by(p, at);
  const Index first = seen.begin + lesser(split * p.split_keys, seen.end - seen.begin);
  const int count = (int)lesser(seen.end - first, p.split_keys);
  const KeyRange own = {first, first + count};
  const Lanes lanes = {THREAD, THREADS, 0};

  // Each product is summed in eight pieces, by neighbouring threads if the key is contiguous.
  for (int pass = 0; pass < 8; ++pass) {
    const int key = p.k_along_depth ? pass * (THREADS / 8) + THREAD / 8 : THREAD;
    const int piece = p.k_along_depth ? THREAD % 8 : pass;
    f32 sum = 0;
    for (Index start = piece; start < (key < count ? p.depth : 0); start += 8 * LOADS) {
      UNROLL for (int i = 0; i < LOADS; ++i) {
        const Index d = lesser(start + 8 * i, p.depth - 1);
        const f32 element = read_k(at.k + (first + key) * p.k_key_step + d * p.k_step);
        const f32 term = read_q(at.q + d * p.q_step) * element;
        sum += start + 8 * i < p.depth ? term : 0;
      }
    }
    products[piece][key] = sum;
  }
  sync_shared();
  f32 product = 0;
  UNROLL for (int piece = 0; piece < 8; ++piece) product += products[piece][THREAD];
  const Index own_key = first + THREAD;
  const f32 score = count > 0 ? score_of(p, reads_at(p, at, own_key), own, own_key, product) : LOWEST;
  const f32 sink = split == 0 && THREAD == 0 ? sink_of(at) : LOWEST;
  f32 top = fmax(score, sink);
  COMBINE_LANES(fmax, top, slots, lanes)
  f32 total = exp(score - shift_for(top));
  weights[THREAD] = total;
  total += exp(sink - shift_for(top));
  COMBINE_LANES(plus, total, slots, lanes)

  // 64 columns at a time, with the keys shared among four threads.
  const Index partial = (row * p.splits.value + split) * (p.width + 2);
  Index left = 0;
  do {
    const Index column = left + THREAD % 64;
    f32 sum = 0;
    for (int start = THREAD / 64; start < (column < p.width ? count : 0); start += 4 * LOADS) {
      UNROLL for (int i = 0; i < LOADS; ++i) {
        const Index key = lesser(start + 4 * i, count - 1);
        const f32 term = weights[key] * read_v(at.v + (first + key) * p.v_key_step + column * p.v_step);
        sum += start + 4 * i < count ? term : 0;
      }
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
#ifdef WAVE
  if (p.splits.value == 1 || !is_last_to_arrive(p.counters + row - p.first_row, p.splits.value)) return;
  for (Index column = THREAD; column < p.width; column += THREADS) merge_splits(p, row, column);
#endif
}
)";

constexpr std::string_view merge_splits_text = R"(
PARAMETER Index count;
PARAMETER Divisor columns;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index column = peel(&row, p.columns);
  merge_splits(p, row, column);
}
)";

// A group has 64 queries and WIDTH columns, and takes the keys 64 at a time. It rescales its sums
// whenever a row's top score rises, as in FlashAttention. A thread has 4 queries, and 4 in 64 of
// the keys or the columns.
constexpr std::string_view query_tiles_text = R"(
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
  KeyRange seen = {IS_BOUNDED ? p.keys : 0, IS_BOUNDED ? 0 : p.keys};
  for (Index i = 0; IS_BOUNDED && i < lesser(last_line + 1, SIDE); ++i) {
    seen = covering(seen, seen_by(p, locate_Rows(p, first_row + i)));
  }
  Index first = seen.begin;
  do {
    f32 scores[4][4] = {{0}};
    Index start = 0;
    do {
      Location q_at[4], k_at[4];
      f32 q[4], k[4];
      FOR_4(i) {
        const Index q_step = start + depth_of(p.q_along_depth, i);
        const Index k_step = start + depth_of(p.k_along_depth, i), key = first + line_of(p.k_along_depth, i);
        q_at[i] = location_of(loaded[i] + q_step * p.q_step, q_step < p.depth);
        k_at[i] = location_of(at.k + key * p.k_key_step + k_step * p.k_step, (k_step < p.depth) & (key < seen.end));
        q[i] = read_q(offset_or_first(q_at[i]));
        k[i] = read_k(offset_or_first(k_at[i]));
      }
      FOR_4(i) {
        lefts[depth_of(p.q_along_depth, i)][line_of(p.q_along_depth, i)] = q_at[i].is_inside ? q[i] : 0;
        rights[depth_of(p.k_along_depth, i)][line_of(p.k_along_depth, i)] = k_at[i].is_inside ? k[i] : 0;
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
      if (p.keys > 0) {
        const KeyRange own = seen_by(p, row);
        Reads reads[4];
        FOR_4(j) reads[j] = reads_at(p, row, first + OWN(across, j));
        FOR_4(j) scores[i][j] = score_of(p, reads[j], own, first + OWN(across, j), scores[i][j]);
      } else {
        FOR_4(j) scores[i][j] = LOWEST;
      }
      f32 top = LOWEST;
      FOR_4(j) top = fmax(top, scores[i][j]);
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
      Location v_at[SPAN];
      f32 v[SPAN];
      FOR_SPAN(j) {
        const Index key = first + slice + (j * THREADS + THREAD) / WIDTH, column = first_column + THREAD % WIDTH;
        v_at[j] = location_of(at.v + key * p.v_key_step + column * p.v_step, (key < seen.end) & (column < p.width));
        v[j] = read_v(offset_or_first(v_at[j]));
      }
      FOR_SPAN(j) rights[(j * THREADS + THREAD) / WIDTH][THREAD % WIDTH] = v_at[j].is_inside ? v[j] : 0;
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

}  // namespace ringlet::gpu::kernels
