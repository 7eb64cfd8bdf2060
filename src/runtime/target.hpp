// A target is a list of passes, kernels for the nodes that they leave, and an allocator.
#pragma once

#include <memory>
#include <vector>

#include "ir/graph.hpp"
#include "passes/pass.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::runtime {

struct Target {
  // The threads are for work at load, such as packing weights.
  std::vector<passes::Pass> (*passes)(ThreadPool& threads);
  // For any node that computes tensors from tensors. Constants, views, control flow, sequences and
  // host scalars are the runtime's own business.
  Kernel (*kernel_for)(const ir::Node& node);
  // Copies its one operand, which has any strides, to its result.
  Kernel (*copy_kernel)(DType dtype);
  std::shared_ptr<std::byte> (*allocate)(int64_t bytes);
};

}  // namespace ringlet::runtime
