// Tells a failure of the device from a fault of the model, while a model is being loaded.
#pragma once

#include "support/error.hpp"

namespace ringlet::gpu {

// A caller that gives up on a part of a model when it fails to load must not do so for this.
class DeviceError : public Error {
 public:
  explicit DeviceError(const Error& cause) : Error(cause) {}
};

}  // namespace ringlet::gpu
