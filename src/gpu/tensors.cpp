#include "gpu/tensors.hpp"

#include "gpu/queue.hpp"

namespace ringlet::gpu {
namespace {

Tensor empty_on_device(DeviceQueue& queue, const Tensor& like) {
  const std::shared_ptr<std::byte> memory = queue.allocate(like.bytes());
  return {like.dtype, like.shape, dense_strides(like.shape), memory.get(), memory, true};
}

}  // namespace

Tensor allocate(Device& device, DType dtype, Dims shape) {
  DeviceQueue queue(device);
  return empty_on_device(queue, {dtype, std::move(shape)});
}

Tensor upload(Device& device, const Tensor& tensor) {
  DeviceQueue queue(device);
  Tensor copy = empty_on_device(queue, tensor);
  queue.upload(copy.data, tensor.dense().data, copy.bytes());
  queue.wait();
  return copy;
}

Tensor download(Device& device, const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype, tensor.shape);
  Tensor dense = tensor;
  DeviceQueue queue(device);
  if (!tensor.is_dense()) {
    dense = empty_on_device(queue, tensor);
    queue.copy(size_of(tensor.dtype), tensor.shape, tensor.data, tensor.strides, dense.data,
               dense.strides);
  }
  queue.download(copy.data, dense.data, copy.bytes());
  queue.wait();
  return copy;
}

void copy_all(Device& device, std::span<const std::pair<Tensor, Tensor>> copies) {
  DeviceQueue queue(device);
  for (const auto& [from, to] : copies) {
    queue.copy(size_of(from.dtype), from.shape, from.data, from.strides, to.data, to.strides);
  }
  queue.wait();
}

}  // namespace ringlet::gpu
