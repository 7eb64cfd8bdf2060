// Running totals, for kernels that must place results of unequal sizes.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

class CountScanner {
 public:
  explicit CountScanner(KernelRegistry& registry);

  // The inclusive running totals of `length` i64.
  Place plan(LaunchPlan& plan, Place counts, int64_t length) const;

 private:
  Hardware hardware_;
  Routine scan_;
};

}  // namespace ringlet::gpu::kernels
