// The names under which the library can be registered, and the memory that each works in.
//
// The host settles where a provider's tensors lie before it reads any option, and opening a GPU's
// driver is slow and does not survive fork(). So device memory is asked for by name.
#pragma once

#include <optional>
#include <string_view>

#include "gpu/hardware.hpp"

namespace ringlet::provider {

struct Listing {
  const char* name;
  std::optional<gpu::Dialect> dialect;  // None if the provider's tensors are in host memory.
  uint32_t vendor = 0;                  // With an ordinal, how the host names the device's memory.
};

// Any name that is not one of a GPU's gives the provider that works in host memory.
const Listing& listing_for(std::string_view registered_name);

}  // namespace ringlet::provider
