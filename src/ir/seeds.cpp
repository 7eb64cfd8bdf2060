#include "ir/seeds.hpp"

#include <unistd.h>

#include <random>

namespace ringlet::ir {

uint64_t drawn_seed(int64_t seed) {
  if (seed != unseeded) return seed;
  static const uint64_t entropy = std::random_device()();
  return entropy << 32 | getpid();  // A forked child has its parent's entropy.
}

}  // namespace ringlet::ir
