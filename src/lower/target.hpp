// A target is a pipeline of passes, and kernels for the nodes that the passes leave. One with a
// device has queues as well.
#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "passes/pipeline.hpp"
#include "runtime/kernel.hpp"
#include "runtime/queue.hpp"

namespace ringlet::lower {

// The arithmetic that a user allows, as docs/precision.md describes. A target has only some.
enum class Precision : uint8_t {
  f32,
  tf32,
  bf16,
  f16,
  int8,
  int4,
  calibrate,  // Computes in f32, and measures the ranges of whatever int8 would quantise.
};

class Target {
 public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  // The threads are for work at load, such as packing weights.
  virtual void optimise(passes::Pipeline& pipeline, ThreadPool& threads) const = 0;

  // For any node whose primitive needs_kernel(). A fusion's kernel takes its region's captures.
  virtual runtime::Kernel kernel_for(const ir::Node& node) const = 0;
  // Copies its one operand, which has any strides, to its result in the same memory.
  virtual runtime::Kernel copy_kernel(DType dtype, ir::Memory memory) const = 0;

  // Null if there is no device. A program for an absent device can be listed, but not run.
  virtual std::unique_ptr<runtime::Queue> make_queue() const { return nullptr; }
};

}  // namespace ringlet::lower
