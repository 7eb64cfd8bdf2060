// Rounds float32 to float16 or bfloat16, for when the user allows that.
#pragma once

#include <optional>

#include "cpu/elementwise/compiled_formula.hpp"
#include "support/tensor.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet::cpu {

class Rounding {
 public:
  explicit Rounding(DType half);
  void run(const std::byte* from, int64_t count, std::byte* to) const;

 private:
  CompiledFormula formula_;
};

Tensor rounded(const Tensor& weights, DType half, ThreadPool& threads);  // The result is dense.
// Keeps the order in which the weights lie. Gives nothing if one is out of the type's range.
std::optional<Tensor> rounded_weights(const Tensor& weights, DType half, ThreadPool& threads);

}  // namespace ringlet::cpu
