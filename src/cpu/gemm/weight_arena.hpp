// Keeps a model's packed weights side by side in huge pages.
//
// A decoder's matrices are often too small to get huge pages one by one, and in small pages they
// stream a third more slowly: each takes a walk of the page table, and stops the prefetcher.
#pragma once

#include "support/tensor.hpp"

namespace ringlet::cpu {

class WeightArena {
 public:
  // A dense tensor's equal. It is the tensor itself if that is large, or if the model is small.
  Tensor place(const Tensor& weights);

 private:
  int64_t seen_bytes_ = 0;
  std::shared_ptr<std::byte> slab_;
  int64_t slab_bytes_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace ringlet::cpu
