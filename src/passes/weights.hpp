// Finds and reads the constant second operand of a float32 product.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ir/graph.hpp"
#include "support/thread_pool.hpp"

namespace ringlet::passes {

// The constant that a value is, perhaps by way of a transpose and of widening from f16 or bf16.
std::optional<Tensor> constant_weights(const ir::Value* value);

// The weights of an f32 matmul by one constant matrix, or of an f32 convolution of one group, as
// [outputs, taps..., channels]. Each output has one filter.
std::optional<Tensor> filters_of(const ir::Node& node);

// Gives `visit` each filter as dense f32, on any of the threads.
void for_each_filter(const Tensor& filters, ThreadPool& threads,
                     const std::function<void(int64_t output, std::span<const float>)>& visit);

}  // namespace ringlet::passes
