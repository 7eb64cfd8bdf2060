// Makes and copies tensors on a device, outside any run. Each waits, and what it gives is dense.
#pragma once

#include "support/tensor.hpp"

namespace ringlet::gpu {

class Device;

Tensor allocate(Device& device, DType dtype, Dims shape);
Tensor upload(Device& device, const Tensor& tensor);
Tensor download(Device& device, const Tensor& tensor);
// Copies the first of each pair to the second, in order. Both are on the device, with any strides.
void copy_all(Device& device, std::span<const std::pair<Tensor, Tensor>> copies);

}  // namespace ringlet::gpu
