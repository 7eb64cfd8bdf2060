// All that differs between OpenCL C, CUDA and HIP.
#pragma once

#include <string>

#include "gpu/hardware.hpp"

namespace ringlet::gpu::kernels {

// What every source starts with. The rest of it is the same in each dialect, but for what is
// under `#ifdef WAVE`: only CUDA and HIP have waves, whose lanes exchange words by shuffle_xor().
std::string prelude(Dialect dialect);

}  // namespace ringlet::gpu::kernels
