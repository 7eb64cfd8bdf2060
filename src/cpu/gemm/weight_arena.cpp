#include "cpu/gemm/weight_arena.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/gemm/arithmetic.hpp"

namespace ringlet::cpu {

Tensor WeightArena::place(const Tensor& weights) {
  constexpr int64_t huge_page = 2 << 20;
  // A model wastes the rest of its last page, and a tensor of its own has small ones at its end.
  constexpr int64_t small_bytes = 2 * huge_page;
  constexpr int64_t largest_slab = 32 * huge_page;
  const int64_t bytes = whole_lines(weights.bytes());
  seen_bytes_ += bytes;
  if (bytes >= small_bytes || seen_bytes_ <= small_bytes) return weights;
  if (!slab_ || used_bytes_ + bytes > slab_bytes_) {
    // Only the pages that are written take memory.
    slab_bytes_ = std::min(round_up(2 * seen_bytes_, huge_page), largest_slab);
    slab_ = allocate_bytes(slab_bytes_);
    used_bytes_ = 0;
  }
  Tensor placed = weights;
  placed.data = slab_.get() + used_bytes_;
  placed.owner = slab_;
  std::memcpy(placed.data, weights.data, weights.bytes());
  used_bytes_ += bytes;
  return placed;
}

}  // namespace ringlet::cpu
