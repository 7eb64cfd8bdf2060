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

class ModelCodes;

class Code {
 public:
  explicit Code(Source initial, const ModelCodes* book = nullptr)
      : source(std::move(initial)), book_(book) {}

  const Source source;

  // The first call compiles all the variants of the steps that have this code.
  const Function& function(Device& device) const {
    const Function* known = function_.load(std::memory_order_acquire);
    return known != nullptr ? *known : compile_with_variants(device);
  }

 private:
  const Function& compile_with_variants(Device& device) const;

  const ModelCodes* book_;
  mutable std::atomic<const Function*> function_ = nullptr;
};

class ModelCodes final : public Codebook {
 public:
  explicit ModelCodes(const Hardware& hardware) : hardware_(hardware) {}

  const Hardware& hardware() const override { return hardware_; }
  const Code* add(Source source) override;
  // The codes that `make` adds are variants of one step.
  runtime::Kernel make_step(const std::function<runtime::Kernel()>& make);

  std::vector<const Code*> all() const;
  std::vector<const Code*> variants_of(const Code* code) const;

 private:
  Hardware hardware_;
  mutable std::recursive_mutex mutex_;
  std::deque<Code> codes_;
  std::unordered_map<std::string_view, const Code*> by_text_;
  std::unordered_map<const Code*, std::set<const Code*>> variants_;
  std::vector<const Code*> step_;
};

}  // namespace ringlet::gpu
