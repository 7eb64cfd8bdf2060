#include "support/noise.hpp"

#include <unistd.h>

#include <random>

namespace ringlet {

uint64_t scramble(uint64_t count) {
  uint64_t bits = (count + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

Noise::Noise(std::optional<int64_t> seed) : seed_(seed), entropy_(std::random_device()()) {}

int64_t Noise::next_start(int64_t seed) {
  uint64_t chosen = seed;
  // A forked child has its parent's entropy.
  if (seed == unseeded) chosen = seed_ ? *seed_ : entropy_ << 32 | getpid();
  return static_cast<int64_t>(scramble(scramble(chosen) + draws_++));
}

}  // namespace ringlet
