// The passes and kernels that those targets add.
#pragma once

#include <optional>

#include "cpu/compiled_formula.hpp"
#include "cpu/precision/precision.hpp"

namespace ringlet::cpu {

// Both run after all fusion, and before weights are packed.
void round_weights(ir::Function& function, DType half, ThreadPool& threads);
void pair_weights(ir::Function& function, ThreadPool& threads);

// Rounds consecutive f32 to f16 or bf16.
class Rounding {
 public:
  explicit Rounding(DType half);
  void run(const std::byte* from, int64_t count, std::byte* to, ThreadPool& threads) const;

 private:
  CompiledFormula formula_;
};

Tensor rounded(const Tensor& weights, DType half, ThreadPool& threads);  // The result is dense.

// The kernel for a product whose weights pair_weights() has packed.
std::optional<runtime::Kernel> paired_kernel(const ir::Node& node);

// A product's kernel that also measures its first operand, for the product known by `key`.
runtime::Kernel measuring_kernel(runtime::Kernel product, std::string key,
                                 std::shared_ptr<passes::Ranges> ranges);

}  // namespace ringlet::cpu
