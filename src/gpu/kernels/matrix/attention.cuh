// Attention on matrix cores, as in FlashAttention-2. Its arguments are AttentionArguments and
// QueryTileArguments, in attention.cpp.
//
// A group has QUERIES queries, and takes the keys a tile at a time. Each wave keeps its own
// queries, scores and sums in registers. DEPTH and WIDTH bound the head, and are multiples of 32.

constexpr int query_blocks = QUERIES / 16 / group_waves;
// Two tiles of keys and two of values fit in 32 KiB. RDNA 3 has registers only for the smaller.
constexpr int tile_keys = DEPTH <= 64 && WIDTH <= 64 && left_chunks < 4 ? 64 : 32;

// Each member is dead before the next is written.
union Stage {
  KeyRange ranges[group_waves];
  Tile<QUERIES, 32> queries[DEPTH / 32];
  struct {
    Tile<tile_keys, DEPTH> keys;
    Tile<WIDTH, tile_keys> values;
  } buffers[2];
};

// What a lane knows of one of its rows. `total` counts the lane's own keys.
struct Query {
  Rows at;
  KeyRange seen;
  f32 top, total;
};

// The least range that has every key which one of the group's queries sees.
DEVICE KeyRange seen_by_group(const Arguments& p, const Query (&queries)[query_blocks][lane_rows],
                              Stage& stage) {
  if (!IS_BOUNDED) return {0, p.keys};
  KeyRange seen = {p.keys, 0};
  FOR(block, query_blocks)
    FOR(i, lane_rows) seen = covering(seen, queries[block][i].seen);
  UNROLL for (int bit = 1; bit < WAVE; bit *= 2) seen = covering(seen, exchanged(seen, bit));
  if (LANE == 0) stage.ranges[THREAD / WAVE] = seen;
  sync_shared();
  FOR(wave, group_waves) seen = covering(seen, stage.ranges[wave]);
  sync_shared();
  return seen;
}

DEVICE void load_queries(const Arguments& p, Index head, Index first_query, Stage& stage) {
  Loader<QElement, QUERIES, 32> loader(p.q, p.q_along_depth, p.q_in_chunks);
  Index starts[2];
  FOR(i, 2) {
    starts[i] = locate_Rows(p, head * p.queries + loader.line(i, first_query, p.queries)).q;
  }
  NO_UNROLL for (int first = 0; first < DEPTH; first += 32) {
    loader.fetch([&](int i, Corner at) INLINED {
      return location_of(starts[i] + (first + at.step) * p.q_step, first + at.step < p.depth);
    });
    loader.stash(stage.queries[first / 32]);
  }
}

// Turns one row's products with the keys from `first` into weights. Gives the factor by which its
// earlier sums shrink.
DEVICE f32 weigh(const Arguments& p, Query& query,
                 Run (&products)[tile_keys / 32][query_blocks][lane_runs], int block, int row,
                 Index first) {
  // A mask is asked for all at once. Where it is contiguous, neighbours can share a load.
  constexpr int parts = tile_keys / 32, own_runs = lane_runs / lane_rows;
  const auto key_of = [&](int part, int run) INLINED {
    return first + 32 * part + 8 * run_spot(run * lane_rows + row).chunk;
  };
  Reads reads[parts][own_runs][8];
  if (HAS_MASK && p.masks_are_dense && first + tile_keys <= p.keys) {
    FOR(part, parts)
      FOR(run, own_runs)
        FOR(j, 8) {
          reads[part][run][j] = read_terms(p, query.at, dense_keys(key_of(part, run) + j));
        }
    LOAD_BY_HERE();
  } else {
    FOR(part, parts)
      FOR(run, own_runs)
        FOR(j, 8) {
          reads[part][run][j] = reads_at(p, query.at, key_of(part, run) + j);
        }
  }

  f32 top = query.top;
  FOR(part, parts)
    FOR(run, own_runs)
      FOR(j, 8) {
        Run& scores = products[part][block][run * lane_rows + row];
        scores[j] = score_of(p, reads[part][run][j], query.seen, key_of(part, run) + j, scores[j]);
        top = fmax(top, scores[j]);
      }
  UNROLL for (int bit = first_partner; bit < partner_limit; bit *= 2) {
    top = fmax(top, exchanged(top, bit));
  }
  // The quick exponential is far more exact than the 16 bits that a weight keeps.
  const f32 shift = shift_for(top), factor = __expf(query.top - shift);
  query.top = top;
  query.total *= factor;
  FOR(part, parts)
    FOR(run, own_runs)
      FOR(j, 8) {
        Run& weights = products[part][block][run * lane_rows + row];
        weights[j] = __expf(weights[j] - shift);
        query.total += weights[j];
      }
  return factor;
}

DEVICE void attend_in_tiles(const Arguments& p) {
  SHARED Stage stage;
  Index head = GROUP;
  const Index first_query = peel(&head, p.query_tiles) * QUERIES;
  const int top = THREAD / WAVE * query_blocks * 16;
  const auto query_of = [&](int block, int row)
                            INLINED { return first_query + top + 16 * block + run_spot(row).line; };

  Query queries[query_blocks][lane_rows];
  FOR(block, query_blocks)
    FOR(row, lane_rows) {
      Query& query = queries[block][row];
      query.at = locate_Rows(p, head * p.queries + lesser(query_of(block, row), p.queries - 1));
      query.seen = seen_by(p, query.at);
      query.top = sink_of(query.at);
      query.total = run_spot(0).chunk == 0 ? __expf(query.top - shift_for(query.top)) : 0;
    }
  const KeyRange seen = seen_by_group(p, queries, stage);

  load_queries(p, head, first_query, stage);
  sync_shared();
  Chunk rows[DEPTH / 32][query_blocks][left_chunks];
  FOR(slab, DEPTH / 32)
    FOR(block, query_blocks) {
      stage.queries[slab].read_rows(rows[slab][block], 0, top + 16 * block);
    }
  sync_shared();

  // The depth of the second product is the keys.
  const Rows shared_by_all = locate_Rows(p, head * p.queries);
  Loader<KElement, tile_keys, DEPTH> keys(p.k, p.k_along_depth, p.k_in_chunks);
  Loader<VElement, WIDTH, tile_keys> values(p.v, p.v_along_keys, p.v_in_chunks);
  const auto fetch = [&](Index first) INLINED {
    keys.fetch([&](int, Corner at) INLINED {
      const Index key = first + at.line;
      return location_of(shared_by_all.k + key * p.k_key_step + at.step * p.k_step,
                         (key < seen.end) & (at.step < p.depth));
    });
    values.fetch([&](int, Corner at) INLINED {
      const Index key = first + at.step;
      return location_of(shared_by_all.v + key * p.v_key_step + at.line * p.v_step,
                         (key < seen.end) & (at.line < p.width));
    });
    LOAD_BY_HERE();
  };

  Run sums[WIDTH / 32][query_blocks][lane_runs] = {};
  fetch(seen.begin);
  int buffer = 0;
  for (Index first = seen.begin; first < seen.end; first += tile_keys, buffer ^= 1) {
    auto& tiles = stage.buffers[buffer];
    keys.stash(tiles.keys);
    values.stash(tiles.values);
    sync_shared();
    fetch(first + tile_keys);

    Run scores[tile_keys / 32][query_blocks][lane_runs] = {};
    FOR(slab, DEPTH / 32)
      FOR(part, tile_keys / 32) {
        tiles.keys.multiply(scores[part], rows[slab], slab, 32 * part);
      }
    FOR(block, query_blocks)
      FOR(row, lane_rows) {
        const f32 factor = weigh(p, queries[block][row], scores, block, row, first);
        FOR(part, WIDTH / 32)
          FOR(i, lane_runs)
            FOR(j, 8) {
              if (i % lane_rows == row) sums[part][block][i][j] *= factor;
            }
      }
    FOR(slab, tile_keys / 32) {
      Chunk weights[query_blocks][left_chunks];
      FOR(block, query_blocks) as_rows(weights[block], scores[slab][block]);
      FOR(part, WIDTH / 32) tiles.values.multiply(sums[part], weights, slab, 32 * part);
    }
  }

  FOR(block, query_blocks)
    FOR(row, lane_rows) {
      f32& total = queries[block][row].total;
      UNROLL for (int bit = first_partner; bit < partner_limit; bit *= 2) total +=
          exchanged(total, bit);
    }
  FOR(block, query_blocks)
    FOR(i, lane_runs) {
      const Index query = query_of(block, i % lane_rows);
      const f32 total = queries[block][i % lane_rows].total, scale = 1 / total;
      FOR(part, WIDTH / 32) {
        const int column = 32 * part + 8 * run_spot(i).chunk;
        if (query >= p.queries || column >= p.width) continue;
        store_run(p.y + (head * p.queries + query) * p.width + column, lesser(p.width - column, 8),
                  [&](int j) INLINED {
                    return as_result(is_void(p, total) ? 0 : sums[part][block][i][j] * scale);
                  });
      }
    }
}
