// Turns sources into loaded functions, and compiles each only once.
#pragma once

#include "gpu/device.hpp"

namespace ringlet::gpu {

// Looks in this process, then on disk, and compiles the rest together: as one unit, or as one for
// each of the threads if there are any. The functions last for good.
std::vector<const Function*> functions_for(Device& device, std::span<const Source* const> sources,
                                           ThreadPool* threads = nullptr);

}  // namespace ringlet::gpu
