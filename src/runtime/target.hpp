// A target is a list of passes, kernels for the nodes that they leave, and an allocator. One with a
// device has queues as well.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.hpp"
#include "passes/pass.hpp"
#include "runtime/kernel.hpp"
#include "runtime/queue.hpp"

namespace ringlet::runtime {

// Nodes of one region that one kernel computes, in the last one's turn. No other node reads any
// result but the last.
struct Chain {
  std::vector<const ir::Node*> nodes;
  ir::Values operands;
  Kernel kernel;
};

struct Target {
  // The threads are for work at load, such as packing weights.
  std::function<std::vector<passes::Pass>(ThreadPool& threads)> passes;
  // For any node that computes tensors from tensors. Constants, views, control flow, sequences and
  // host scalars are the runtime's own business.
  std::function<Kernel(const ir::Node& node)> kernel_for;
  // Copies its one operand, which has any strides, to its result.
  std::function<Kernel(DType dtype)> copy_kernel;
  std::shared_ptr<std::byte> (*allocate)(int64_t bytes);
  std::vector<Chain> (*find_chains)(const ir::Region& region, const Target& target) = nullptr;

  std::function<Kernel(DType dtype)> device_copy_kernel;
  // Without this, a program for a device can be listed but not run.
  std::function<std::unique_ptr<Queue>()> make_queue;
};

}  // namespace ringlet::runtime
