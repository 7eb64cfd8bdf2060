// What pools, convolutions and transposed convolutions share: the parameters of a sliding window.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "gpu/kernels/matrix/cores.hpp"
#include "ir/primitives.hpp"

namespace ringlet::gpu::kernels {

// A window when run. It has at least two axes, so that one axis shares their kernels.
struct Sliding {
  Dims inputs, outputs, taps, strides, dilations, before;
  Dims steps;  // Of the input.

  static int64_t axes_of(const ir::Window& window);
  // The kernel's scalars are the window's `before`.
  Sliding(const Call& call, DimsView strides, DimsView dilations, DimsView taps);

  // Prints x, AXES, and the parameters above but for `outputs`, `taps` and `strides`.
  static void print(Printer& printer, const ir::Window& window, DType dtype);
  void bind(LaunchPlan& plan, Launch& launch, const Call& call) const;
};

// Of a convolution's first operand, whose depth runs over taps and then a group's channels.
Reading image_reading(const Call& call, int64_t groups);

}  // namespace ringlet::gpu::kernels
