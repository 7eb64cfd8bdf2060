// Copies between strided layouts.
#pragma once

#include "gpu/kernels/plan.hpp"

namespace ringlet::gpu::kernels {

class Copier {
 public:
  Copier(Codebook& codes, DType dtype);

  // Copies the first operand to the first result, unless that lies over it.
  void plan(Plan& plan, const Call& call) const;

 private:
  void plan_part(Plan& plan, const Space& space, Place from, Place to) const;

  int64_t element_bytes_;
  Routine copy_;
  Routine transpose_;
};

}  // namespace ringlet::gpu::kernels
