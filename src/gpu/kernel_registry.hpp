// The sources of a model's kernels, and how each comes to be compiled only once.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <unordered_map>

#include "gpu/device.hpp"

namespace ringlet::gpu {

// Looks in this process, then on disk, and only then compiles. The function lasts for good.
const Function& function_for(Device& device, const Source& source);

class ModelKernels;

class KernelSource {
 public:
  explicit KernelSource(Source initial, const ModelKernels* registry = nullptr)
      : source(std::move(initial)), registry_(registry) {}

  const Source source;

  // The first call compiles all the variants of the steps that have this kernel.
  const Function& function(Device& device) const {
    const Function* known = function_.load(std::memory_order_acquire);
    return known != nullptr ? *known : compile_with_variants(device);
  }

 private:
  const Function& compile_with_variants(Device& device) const;

  const ModelKernels* registry_;
  mutable std::atomic<const Function*> function_ = nullptr;
};

class ModelKernels final : public KernelRegistry {
 public:
  explicit ModelKernels(const Hardware& hardware) : hardware_(hardware) {}

  const Hardware& hardware() const override { return hardware_; }
  const KernelSource* add(Source source) override;
  // The sources that `make` adds are variants of one step.
  runtime::Kernel make_step(const std::function<runtime::Kernel()>& make);

  std::vector<const KernelSource*> all() const;
  std::vector<const KernelSource*> variants_of(const KernelSource* kernel) const;

 private:
  Hardware hardware_;
  mutable std::recursive_mutex mutex_;
  std::deque<KernelSource> sources_;
  std::unordered_map<std::string_view, const KernelSource*> by_text_;
  std::unordered_map<const KernelSource*, std::set<const KernelSource*>> variants_;
  std::vector<const KernelSource*> step_;
};

}  // namespace ringlet::gpu
