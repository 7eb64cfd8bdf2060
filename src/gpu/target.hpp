// The GPU target, for one model.
#pragma once

#include "gpu/device_name.hpp"
#include "gpu/kernel_registry.hpp"
#include "lower/target.hpp"

namespace ringlet::gpu {

class Tuner;

class GpuTarget : public lower::Target {
 public:
  // If nothing will run, CUDA and HIP need no device: they print for any recent one.
  GpuTarget(DeviceName name, lower::Precision precision, bool will_run);
  // The kernels that it makes from now on are tuned. Winners are kept apart for each `build`.
  void start_tuning(std::string_view build);

  void optimise(passes::Pipeline& pipeline, ThreadPool& threads) const override;
  runtime::Kernel kernel_for(const ir::Node& node) const override;
  runtime::Kernel copy_kernel(DType dtype, ir::Memory memory) const override;
  std::unique_ptr<runtime::Queue> make_queue() const override;

  Device* device() const { return device_; }
  std::string key() const;  // What the passes depend on, besides the target's name and precision.

  // These two are of the programs that have been made so far.
  void compile_kernels(ThreadPool& threads) const;
  std::string list_kernels() const;

 private:
  std::optional<DType> narrow_;  // What float32 products take instead.
  bool allows_tf32_;
  bool will_run_;
  Device* device_;
  mutable ModelKernels registry_;
  std::shared_ptr<Tuner> tuner_;
  mutable std::atomic<bool> has_compiled_ = false;
};

}  // namespace ringlet::gpu
