// Tuning: the user's device settles the guesses that kernels leave open with choose().
//
// A step is tuned by the first run that gives it a new class of shapes, so that it is timed on real
// shapes and strides in whatever branch or loop it lies. Steps that are alike share their winners.
#pragma once

#include "gpu/device.hpp"
#include "gpu/tuning/winners.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu {

// Outlives its kernels.
class Tuner {
 public:
  // `setting` is all else that the kernels depend on, such as the build and the precision. Products
  // may round their operands as far as to `narrow`. The folder may be empty, for none.
  Tuner(Device& device, std::string_view setting, DType narrow, const std::string& folder);

  runtime::Kernel tuned(const ir::Node& node, runtime::Kernel kernel);

 private:
  DType narrow_;
  Winners winners_;
};

}  // namespace ringlet::gpu
