// Loads a tile of quantised weights, as weights.hpp lays them out. They stay codes until they are
// stashed. The depth is a multiple of 8, and a piece's eight weights have one scale.
template <int lines, int steps>
struct CodeLoader : Pieces<lines, steps> {
  static constexpr int width = (8 * BITS + 31) / 32;

  u32 words[2][width];
  Scaling scalings[2];
  bool is_inside[2];

  METHOD CodeLoader() : Pieces<lines, steps>(false, false) {}

  METHOD void fetch(const Arguments& p, const Column* columns, Index start, Index end) {
    FOR(i, 2) {
      is_inside[i] = start + this->corner(i).step < end;
      const Index k = is_inside[i] ? start + this->corner(i).step : 0;
      FOR(j, width) words[i][j] = word_of(p, k + j * CODES_IN_WORD, columns[i]);
      scalings[i] = scaling_of(p, k, columns[i]);
    }
  }

  METHOD void stash(const Arguments& p, Tile<lines, steps>& tile) const {
    FOR(i, 2) {
      const Corner at = this->corner(i);
      const int first = at.step % CODES_IN_WORD;
      Run weights;
      FOR(j, 8) {
        const u32 word = words[i][j / CODES_IN_WORD];
        weights[j] = weight_in(p, word, first + j % CODES_IN_WORD, scalings[i]);
      }
      Chunk chunk = rounded(weights);
      FOR(j, 4) chunk[j] = is_inside[i] ? chunk[j] : 0;
      if (this->has_own()) tile.at(at.line, at.step) = chunk;
    }
  }
};
