#include "gpu/launch.hpp"

#include <algorithm>

#include "gpu/queue.hpp"
#include "runtime/frame.hpp"

namespace ringlet::gpu {

void launch(const runtime::Call& call, const KernelSource* kernel, const Grid& grid,
            Pointers pointers, DimsView numbers) {
  if (std::ranges::count(grid, 0) > 0) return;
  if (grid[0] > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX) {
    fail(ErrorKind::run_error, "the tensors are too large for the GPU: {} needs a grid of {}",
         kernel->source.name, to_string(grid));
  }
  DeviceQueue::of(call).enqueue(*kernel, grid, pointers, numbers);
}

std::byte* device_scratch(const runtime::Call& call, int64_t bytes) {
  return call.frame->device_scratch(bytes);
}

std::byte* counters_address(const runtime::Call& call) {
  return DeviceQueue::of(call).counters_address();
}

void read_back(const runtime::Call& call, void* to, const std::byte* from, int64_t bytes) {
  call.frame->queue().download(static_cast<std::byte*>(to), from, bytes);
  call.frame->wait();
}

std::byte* fault_address(const runtime::Call& call) {
  return DeviceQueue::of(call).fault_address();
}

int64_t fault_site(const runtime::Call& call) {
  return &call.frame->current_step() - call.frame->plan().steps.data() + 1;
}

}  // namespace ringlet::gpu
