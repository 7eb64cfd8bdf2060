// Runs the printed kernels on OpenCL, planned as for a large GPU, against the reference target.
//
// Compiling is nearly all the time that these tests take. So every extent is a symbol, and a test
// gives one function many shapes.
#pragma once

#include "testing/cpu_kit.hpp"

namespace ringlet::gpu {

using testing::Inputs;

struct Trial {
  testing::Tolerance tolerance;
  int compute_units = 108;
  bool wide = false;                      // Every kernel has 64-bit indices.
  std::vector<std::string_view> kernels;  // Names of kernels that must have been printed.
};

// The first difference, or nothing. No pass runs but the packing of weights and placement, and no
// step may be on the host. Each run is made twice: with dense operands, and with views whose axes
// are in reverse order and whose first axis runs backwards.
std::string gpu_difference(const testing::Body& body, const std::vector<Inputs>& runs,
                           const Trial& trial = {});

// Applies one primitive to all the arguments.
testing::Body primitive(ir::Op op);

}  // namespace ringlet::gpu
