// The names of the GPU targets.
#pragma once

#include <optional>
#include <string_view>

#include "gpu/hardware.hpp"

namespace ringlet::gpu {

struct DeviceName {
  Dialect dialect;
  int ordinal = 0;
};

// Takes "cuda" or "cuda:1", and likewise "hip" and "opencl".
std::optional<DeviceName> parse_device_name(std::string_view target);

}  // namespace ringlet::gpu
