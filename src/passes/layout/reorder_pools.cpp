// Swaps a summing pool and a pointwise convolution, when the other order is less work. One mixes
// only positions and the other only channels, so they commute.
//
//   %c = conv %x, %w  : [n, 56, 56, 128]          %p = pool %x      : [n, 28, 28, 256]
//   %y = pool %c      : [n, 28, 28, 128]    =>    %y = conv %p, %w  : [n, 28, 28, 128]
#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A pool loads an element for each addition, while a product does about this many multiply-adds.
constexpr double tap_cost = 8;

Extents positions_of(const Value* value) {
  return {value->shape().begin() + 1, value->shape().end() - 1};
}

bool is_summing_pool(const Node& node) {
  const Pool* pool = node.as<Pool>();
  return pool != nullptr && pool->combine == Combine::add && node.result()->dtype() == DType::f32;
}

bool is_pointwise_conv(const Node& node) {
  const Conv* conv = node.as<Conv>();
  if (conv == nullptr || !conv->epilogue.empty() || constant_of(node.operand(1)) == nullptr) {
    return false;
  }
  const Window& window = conv->window;
  return product(positions_of(node.operand(1))) == 1 &&
         window.output == positions_of(node.operand(0)) &&
         std::ranges::all_of(window.strides, [](int64_t stride) { return stride == 1; }) &&
         std::ranges::all_of(window.before, [](const Extent& before) { return before == 0; });
}

double volume(const Dims& extents) {
  double result = 1;
  for (const int64_t extent : extents) result *= static_cast<double>(extent);
  return result;
}

// Compares the work for one position of the result.
bool should_pool_first(const Node& pool, const Node& conv) {
  const Dims& weights = constant_of(conv.operand(1))->shape;
  const double inputs = volume({weights.back(), conv.as<Conv>()->groups});
  const double outputs = volume({weights.front()});
  const double taps = volume(pool.as<Pool>()->kernel);
  const double pool_first = tap_cost * taps * inputs + volume(weights);
  // What follows can no longer be an epilogue, and costs a load and a store.
  const double conv_first =
      volume(pool.as<Pool>()->window.strides) * volume(weights) + tap_cost * (taps + 2) * outputs;
  return pool_first < conv_first;
}

// Adds a copy of either node, which reads `input` instead.
Value* apply_to(Builder& builder, const Node& node, Value* input) {
  Op op = node.op;
  if (auto* conv = std::get_if<Conv>(&op)) conv->window.output = positions_of(input);
  Values operands = node.operands();
  operands[0] = input;
  builder.origins = node.origins;
  return builder.add(std::move(op), std::move(operands));
}

void reorder(Node& first, Node& second) {
  const bool is_better =
      (is_pointwise_conv(first) && is_summing_pool(second) && should_pool_first(second, first)) ||
      (is_summing_pool(first) && is_pointwise_conv(second) && !should_pool_first(first, second));
  if (!is_better) return;
  Builder builder = builder_before(second);
  replace_node(second, apply_to(builder, first, apply_to(builder, second, first.operand(0))));
}

}  // namespace

void reorder_pools(Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<Pool>() && !node.is<Conv>()) return;
    const Value* input = node.operand(0);
    if (input->producer() != nullptr && sole_user(input) == &node)
      reorder(*input->producer(), node);
  });
}

}  // namespace ringlet::passes
