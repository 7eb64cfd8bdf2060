// The GPU target, for one model.
#pragma once

#include "gpu/code.hpp"
#include "gpu/device_name.hpp"
#include "runtime/target.hpp"

namespace ringlet::gpu {

class GpuTarget {
 public:
  // If nothing will run, CUDA and HIP need no device: they print for any recent one.
  GpuTarget(DeviceName name, std::string_view precision, bool will_run);

  const runtime::Target& target() const { return target_; }
  Device* device() const { return device_; }
  std::string key() const;  // What the passes depend on, besides the target's name and precision.

  // These two are of the programs that have been made so far.
  void compile_kernels(ThreadPool& threads) const;
  std::string list_kernels() const;

 private:
  std::vector<passes::Pass> pass_list(ThreadPool& threads) const;
  runtime::Kernel kernel_for(const ir::Node& node);

  std::optional<DType> narrow_;  // What float32 products take instead.
  bool allows_tf32_;
  Device* device_;
  ModelCodes codes_;
  runtime::Target target_;
};

}  // namespace ringlet::gpu
