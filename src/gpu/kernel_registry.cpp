#include "gpu/kernel_registry.hpp"

#include <algorithm>

#include "gpu/kernel_cache.hpp"
#include "support/debug.hpp"

namespace ringlet::gpu {

const Source& source_of(const KernelSource* kernel) { return kernel->source; }

void KernelSource::load(Device& device, std::span<const KernelSource* const> kernels,
                        ThreadPool* threads) {
  std::vector<const Source*> sources;
  const auto place_of = [&](const KernelSource* kernel) {
    const size_t place = std::ranges::find(sources, &kernel->source) - sources.begin();
    if (place == sources.size()) sources.push_back(&kernel->source);
    return place;
  };
  for (const KernelSource* kernel : kernels) {
    place_of(kernel);
    if (kernel->registry_ == nullptr || debug_switches().lazy_kernels) continue;
    std::ranges::for_each(kernel->registry_->variants_of(kernel), place_of);
  }
  const std::vector<const Function*> functions = functions_for(device, sources, threads);
  for (const KernelSource* kernel : kernels) {
    kernel->function_.store(functions[place_of(kernel)], std::memory_order_release);
  }
}

const KernelSource* ModelKernels::add(Source source) {
  const std::scoped_lock lock(mutex_);
  auto found = by_text_.find(source.text);
  if (found == by_text_.end()) {
    const KernelSource& kernel = sources_.emplace_back(std::move(source), this);
    found = by_text_.emplace(kernel.source.text, &kernel).first;
  }
  if (std::ranges::count(step_, found->second) == 0) step_.push_back(found->second);
  return found->second;
}

runtime::Kernel ModelKernels::make_step(const std::function<runtime::Kernel()>& make) {
  const std::scoped_lock lock(mutex_);
  step_.clear();
  runtime::Kernel kernel = make();
  for (const KernelSource* variant : step_) variants_[variant].insert(step_.begin(), step_.end());
  return kernel;
}

std::vector<const KernelSource*> ModelKernels::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<const KernelSource*> list;
  for (const KernelSource& kernel : sources_) list.push_back(&kernel);
  return list;
}

std::vector<const KernelSource*> ModelKernels::variants_of(const KernelSource* kernel) const {
  const std::scoped_lock lock(mutex_);
  const auto found = variants_.find(kernel);
  if (found == variants_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

}  // namespace ringlet::gpu
