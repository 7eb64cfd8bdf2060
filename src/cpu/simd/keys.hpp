// The inner loops that rank numbers. They work on keys: signed integers of 32 or 64 bits, of which
// the larger is the better, so that two sets of loops serve every type and both directions.
#pragma once

#include <cstdint>

namespace ringlet::cpu {

template <class Key>
struct KeyOrder {
  Key flip;  // Each key is xored with this.
  Key nan;   // The key of a NaN.
};

// The best `k` keys of each column so far, best first, and their rows. Ties go to the earlier row.
template <class Key>
struct Leaders {
  int64_t k;
  int64_t pitch;  // Elements from one place to the next: a whole number of cache lines.
  Key* keys;
  Key* rows;
};

template <class Key>
struct KeyRoutines {
  // Each makes keys of numbers that are as wide, which may be in place, and gives the best.
  using Make = Key (*)(const void* x, int64_t count, KeyOrder<Key> order, Key* keys);
  Make of_floats;
  Make of_integers;
  // The position of the first key that is at least `least`, or else `count`.
  int64_t (*find)(const Key* keys, int64_t count, Key least);
  // Takes in a dense matrix whose first row has the number `top`.
  void (*rank_columns)(const Key* keys, int64_t rows, int64_t columns, Key top,
                       const Leaders<Key>& leaders);
};

// For the current instruction set.
template <class Key>
const KeyRoutines<Key>& key_routines();

}  // namespace ringlet::cpu
