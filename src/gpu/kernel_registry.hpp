// The sources of a model's kernels, and which of them are compiled together.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <unordered_map>

#include "gpu/device.hpp"

namespace ringlet::gpu {

class ModelKernels;

class KernelSource {
 public:
  explicit KernelSource(Source initial, const ModelKernels* registry = nullptr)
      : source(std::move(initial)), registry_(registry) {}

  const Source source;

  // Compiles these, with all the variants of the steps that have them.
  static void load(Device& device, std::span<const KernelSource* const> kernels,
                   ThreadPool* threads = nullptr);
  const Function* function() const {  // Null until then.
    return function_.load(std::memory_order_acquire);
  }

 private:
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
