// All that differs between OpenCL C, CUDA and HIP.
#pragma once

#include <string>

#include "gpu/hardware.hpp"

namespace ringlet::gpu::kernels {

// What every source starts with. The rest of it is the same in each dialect.
std::string prelude(Dialect dialect);

}  // namespace ringlet::gpu::kernels
