// How a group brings a tile from memory to its lanes, by way of shared memory, and stores results.
//
// A tile is loaded in two halves. fetch() asks memory for it and does not wait, and stash() writes
// it to shared memory. The group multiplies the tile before in between.

constexpr int group_waves = THREADS / WAVE;

// AMD's compiler would compute a rare path's addresses before the loop, and keep them in registers.
#ifdef __AMDGCN__
#define COMPUTE_FROM_HERE(x) __asm__ volatile("" : "+v"(x))
#else
#define COMPUTE_FROM_HERE(x)
#endif

// Some lines of 16-bit factors, in slabs of 32 steps. Chunks are shuffled within a line, and lines
// within a pair, so that the lanes which read or write 16 bytes together meet different banks.
template <int lines, int steps>
struct Tile {
  Chunk chunks[steps / 32][lines][4];

  // `first` is a multiple of 16.
  METHOD Chunk& at(int slab, int first, Spot spot) {
    const int shuffle = (spot.line >> 1 & 3) ^ (spot.line >> 2 & 2);
    return chunks[slab][first + (spot.line ^ (slab & 1))][spot.chunk ^ shuffle];
  }
  METHOD Chunk& at(int line, int step) { return at(step >> 5, 0, {line, step >> 3 & 3}); }

  METHOD void read_rows(Chunk* rows, int slab, int first) {
    FOR(i, left_chunks) rows[i] = at(slab, first, left_spot(i));
  }

  // Adds to each of some blocks of sums its rows times 32 of these lines.
  template <int blocks>
  METHOD void multiply(Run (&sums)[blocks][lane_runs], const Chunk (&rows)[blocks][left_chunks],
                       int slab, int first) {
    Chunk columns[right_chunks];
    FOR(i, right_chunks) columns[i] = at(slab, first, right_spot(i));
    FOR(block, blocks) multiply_block(sums[block], rows[block], columns);
  }
};

// Where one of a thread's pieces of a tile starts. A piece has eight elements.
struct Corner {
  int line, step;
};

// Shares out a tile, two pieces to a thread, so that neighbouring threads read neighbouring memory.
template <int lines, int steps>
struct Pieces {
  static constexpr int pairs = lines * steps / 16;
  static_assert(pairs <= THREADS);

  bool is_turned;  // A piece is one step of eight lines, rather than eight steps of one.
  Corner first;

  METHOD Pieces(bool along_depth, bool in_chunks) : is_turned(in_chunks & !along_depth) {
    const int pair = THREAD % pairs;
    const Corner along = {pair / (steps / 8), pair % (steps / 8) * 8};
    const Corner across = {pair % (lines / 2), pair / (lines / 2) * 8};
    const Corner turned = {pair % lines / 8 * 8, pair / lines * 16 + pair % 8 * 2};
    first.line = along_depth ? along.line : in_chunks ? turned.line : across.line;
    first.step = along_depth ? along.step : in_chunks ? turned.step : across.step;
  }

  // The other threads only repeat some of these threads' loads.
  METHOD bool has_own() const { return pairs == THREADS || THREAD < pairs; }

  METHOD Corner corner(int piece) const {
    return {first.line + piece * !is_turned * (lines / 2), first.step + piece * is_turned};
  }

  // The piece's first line in a matrix of `total`. One that is past the end repeats an earlier one.
  METHOD Index line(int piece, Index start, Index total) const {
    return lesser(start + corner(piece).line, total - (is_turned ? 8 : 1));
  }
};

// Loads elements of the instruction's type as u16, or f32 that it rounds to that.
template <class Stored, int lines, int steps>
struct Loader : Pieces<lines, steps> {
  static constexpr int width = sizeof(Stored) / 2;

  const Stored* data;
  bool in_chunks;  // Each piece is contiguous and aligned, and is wholly inside or outside.
  Chunk fetched[2][width];
  bool is_inside[2];

  METHOD Loader(const Stored* start, bool along_depth, bool has_chunks)
      : Pieces<lines, steps>(along_depth, has_chunks & ((u64)start % 16 == 0)),
        data(start),
        in_chunks(has_chunks & ((u64)start % 16 == 0)) {}

  // locate(piece, corner) gives a Location. No load has a branch of its own, after which it would
  // be waited for: what is outside reads the first element instead, and becomes zero later.
  template <class Locate>
  METHOD void fetch(Locate locate) {
    if (!in_chunks) return fetch_elements(locate);
    FOR(i, 2) {
      const Location at = locate(i, this->corner(i));
      FOR(j, width) fetched[i][j] = ((const Chunk*)(data + offset_or_first(at)))[j];
      is_inside[i] = at.is_inside;
    }
  }

  // This one does wait, once it has asked for all of them.
  template <class Locate>
  METHOD void fetch_elements(Locate locate) {
    Corner start = this->first;
    COMPUTE_FROM_HERE(start.line);
    COMPUTE_FROM_HERE(start.step);
    Stored elements[2][8];
    u32 insides = 0;
    FOR(j, 8)
      FOR(i, 2) {
        const Location at = locate(i, Corner{start.line + i * (lines / 2), start.step + j});
        elements[i][j] = data[offset_or_first(at)];
        insides |= (u32)at.is_inside << (8 * i + j);
      }
    COMPUTE_FROM_HERE(insides);
    LOAD_BY_HERE();
    FOR(i, 2) {
      u32 bits[8];
      FOR(j, 8) {
        bits[j] = width == 1 ? (u32)elements[i][j] : bits_of_f32(elements[i][j]);
        bits[j] &= 0 - (insides >> (8 * i + j) & 1);
      }
      FOR(j, 4 * width) {
        fetched[i][j / 4][j % 4] = width == 1 ? bits[2 * j] | bits[2 * j + 1] << 16 : bits[j];
      }
      is_inside[i] = true;
    }
  }

  METHOD Chunk piece(int i) const {
    Chunk chunk = fetched[i][0];
    if constexpr (width == 2) {
      Run run;
      FOR(j, 8) run[j] = f32_of_bits(fetched[i][j / 4][j % 4]);
      chunk = rounded(run);
    }
    FOR(j, 4) chunk[j] = is_inside[i] ? chunk[j] : 0;
    return chunk;
  }

  METHOD void stash(Tile<lines, steps>& tile) const {
    const Chunk pieces[2] = {piece(0), piece(1)};
    Corner at = this->first;
    if (!this->has_own()) return;
    if (!this->is_turned) {
      FOR(i, 2) tile.at(at.line + i * (lines / 2), at.step) = pieces[i];
      return;
    }
    COMPUTE_FROM_HERE(at.line);
    FOR(j, 8) {
      const u32 low = pieces[0][j / 2] >> j % 2 * 16 & 0xffff,
                high = pieces[1][j / 2] >> j % 2 * 16;
      ((u32*)&tile.at((at.line & ~7) | j, at.step))[at.step >> 1 & 3] = low | high << 16;
    }
  }
};

// Stores element(j) for each j below `count`, which is at most 8. It asks for all eight.
template <class Stored, class Element>
DEVICE void store_run(Stored* to, Index count, Element element) {
  constexpr int chunks = (sizeof(Stored) + 1) / 2;
  union {
    Stored elements[8];
    u32 words[4 * chunks];
  } whole;
  FOR(j, 8) whole.elements[j] = element(j);
  if (sizeof(Stored) > 1 && count == 8 && (u64)to % 16 == 0) {
    FOR(i, chunks) {
      const u32* words = whole.words + 4 * i;
      ((Chunk*)to)[i] = Chunk{words[0], words[1], words[2], words[3]};
    }
    return;
  }
  FOR(j, 8) {
    if (j < count) to[j] = whole.elements[j];
  }
}
