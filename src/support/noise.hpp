// Where a model's random operators get their numbers.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>

namespace ringlet {

// The seed of an operator that has none. One that was drawn at import would be saved with the IR,
// and give every load the same noise.
constexpr int64_t unseeded = std::numeric_limits<int64_t>::max();

// The SplitMix64 generator's output function: turns a count into bits that look random.
uint64_t scramble(uint64_t count);

// Counts one model's draws, so that they repeat whatever other models do. Threads may share it.
class Noise {
 public:
  // The seed serves the unseeded operators. Without it they differ in each model and each process.
  explicit Noise(std::optional<int64_t> seed = {});

  // The count that an operator with this seed starts its next tensor from.
  int64_t next_start(int64_t seed);

 private:
  std::optional<int64_t> seed_;
  uint64_t entropy_;
  std::atomic<uint64_t> draws_ = 0;
};

}  // namespace ringlet
