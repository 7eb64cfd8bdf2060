// Copies whole tensors to and from a device, outside any run. Each gives a dense tensor, and waits.
#pragma once

#include "support/tensor.hpp"

namespace ringlet::gpu {

class Device;

Tensor upload(Device& device, const Tensor& tensor);
Tensor download(Device& device, const Tensor& tensor);

}  // namespace ringlet::gpu
