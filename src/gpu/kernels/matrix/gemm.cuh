// A GEMM on matrix cores. It reads its factors through the functions that gemm.hpp lists, so it is
// a convolution too. Its arguments are TileArguments, in gemm.cpp.
//
// A group has TILE_ROWS x TILE_COLUMNS results, and takes the depth DEPTH steps at a time. Its
// waves stand two abreast. Shared memory holds two tiles of each factor, so that one barrier serves
// each turn.

constexpr int wave_rows = TILE_ROWS / (group_waves / 2), wave_columns = TILE_COLUMNS / 2;
constexpr int row_blocks = wave_rows / 16, column_blocks = wave_columns / 32;

DEVICE void write_run(const Arguments& p, Index split, Index batch, Index row, Index column,
                      const Run& sums) {
  if (row >= p.rows || column >= p.columns) return;
  const Index count = lesser(p.columns - column, 8);
  if (p.k_splits.value > 1) {
    const Index at = ((split * p.batches + batch) * p.rows + row) * p.columns + column;
    return store_run(p.partial_sums + at, count, [&](int j) INLINED { return sums[j]; });
  }
  const Index line = result_row(p, batch, row), first = result_column(p, batch, column);
  if (line < 0) return;
  const Rows across = locate_Rows(p, line);
  Reads reads[8];
  FOR(j, 8) reads[j] = epilogue_reads(p, across, first + lesser(j, count - 1));
  LOAD_BY_HERE();
  store_run(p.y + across.y + first, count,
            [&](int j) INLINED { return epilogue_of(p, sums[j], reads[j]); });
}

DEVICE void multiply_tiles(const Arguments& p) {
  SHARED Tile<TILE_ROWS, DEPTH> left_tiles[2];
  SHARED Tile<TILE_COLUMNS, DEPTH> right_tiles[2];
  Index batch = GROUP;
  const Index first_column = peel(&batch, p.column_tiles) * TILE_COLUMNS;
  const Index first_row = peel(&batch, p.row_tiles) * TILE_ROWS;
  const Index split = peel(&batch, p.k_splits);
  const Index end = lesser((split + 1) * p.split_depth, p.depth);
  const int top = THREAD / WAVE / 2 * wave_rows, side = THREAD / WAVE % 2 * wave_columns;

  Loader<LeftElement, TILE_ROWS, DEPTH> lefts(LEFT, p.left_along_depth, p.left_in_chunks);
#if IS_QUANTISED
  CodeLoader<TILE_COLUMNS, DEPTH> rights;
#else
  Loader<RightElement, TILE_COLUMNS, DEPTH> rights(RIGHT, p.right_along_depth, p.right_in_chunks);
#endif
  Row rows[2];
  Column columns[2];
  FOR(i, 2) {
    rows[i] = row_of(p, batch, lefts.line(i, first_row, p.rows));
    columns[i] = column_of(p, batch, rights.line(i, first_column, p.columns));
  }

  const auto fetch = [&](Index start) INLINED {
    lefts.fetch([&](int i, Corner at) INLINED {
      return inside_if(left_at(p, rows[i], start + at.step), start + at.step < end);
    });
#if IS_QUANTISED
    rights.fetch(p, columns, start, end);
#else
    rights.fetch([&](int i, Corner at) INLINED {
      return inside_if(right_at(p, columns[i], start + at.step), start + at.step < end);
    });
#endif
    LOAD_BY_HERE();
  };

  Run sums[column_blocks][row_blocks][lane_runs] = {};
  Index start = split * p.split_depth;
  fetch(start);
  for (int buffer = 0; start < end; buffer ^= 1) {
    lefts.stash(left_tiles[buffer]);
#if IS_QUANTISED
    rights.stash(p, right_tiles[buffer]);
#else
    rights.stash(right_tiles[buffer]);
#endif
    sync_shared();
    start += DEPTH;
    fetch(start);
    FOR(slab, DEPTH / 32) {
      Chunk own[row_blocks][left_chunks];
      FOR(i, row_blocks) left_tiles[buffer].read_rows(own[i], slab, top + 16 * i);
      FOR(j, column_blocks) right_tiles[buffer].multiply(sums[j], own, slab, side + 32 * j);
    }
  }

  // The runs move up, so that the epilogue is compiled once and they stay in registers.
  constexpr int runs = column_blocks * row_blocks * lane_runs;
  Run queue[runs];
  FOR(i, runs) {
    queue[i] = sums[i / lane_runs % column_blocks][i / lane_runs / column_blocks][i % lane_runs];
  }
  NO_UNROLL for (int i = 0; i < runs; ++i) {
    const Spot spot = run_spot(i % lane_runs);
    const int row = top + i / lane_runs / column_blocks * 16 + spot.line;
    const int column = side + i / lane_runs % column_blocks * 32 + 8 * spot.chunk;
    write_run(p, split, batch, first_row + row, first_column + column, queue[0]);
    FOR(later, runs - 1) queue[later] = queue[later + 1];
  }
}
