// Copies between strided layouts.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "ir/primitives.hpp"

namespace ringlet::gpu::kernels {

class Copier {
 public:
  Copier(KernelRegistry& registry, DType dtype);

  // Copies the first operand to the first result, unless that lies over it.
  void plan(LaunchPlan& plan, const Call& call) const;

 private:
  void plan_part(LaunchPlan& plan, const Space& space, Place from, Place to) const;

  int64_t element_bytes_;
  Routine copy_;
  Routine transpose_;
};

// The helper that gives the coordinate which a mode repeats.
std::string_view padding_function(ir::PadMode mode);

}  // namespace ringlet::gpu::kernels
