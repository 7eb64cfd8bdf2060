// Sorts rows of entries by key and then by position, and keeps the first few of each.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

struct Sorted {
  Place entries;
  int64_t row_stride = 0;  // From one row to the next.
};

class Sorter {
 public:
  Sorter() = default;
  // `keys` has printed `Key key_at(p, row, position)`. A key is a u32 or a u64.
  Sorter(KernelRegistry& registry, Printer keys, DType key, int64_t max_length);

  // The length is not 0. `bind_keys` gives the parameters that key_at() reads.
  Sorted plan(LaunchPlan& plan, int64_t rows, int64_t length, int64_t kept,
              const std::function<void(Launch&)>& bind_keys) const;

 private:
  Routine sort_;
  Routine merge_;
};

}  // namespace ringlet::gpu::kernels
