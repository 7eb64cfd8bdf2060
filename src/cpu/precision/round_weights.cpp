// Rounds the large weights of products to 16 bits, which is how pack_weights then stores them.
//
//   %w = const f32[512, 2048]          %h = const f16[512, 2048]
//   %y = matmul %x, %w          =>     %y = matmul %x, cast<f32>(%h)
#include <algorithm>
#include <map>
#include <numeric>

#include "cpu/parallel.hpp"
#include "cpu/precision/parts.hpp"
#include "cpu/products/kernels.hpp"
#include "cpu/products/weights.hpp"
#include "ir/expr.hpp"
#include "passes/passes.hpp"
#include "passes/weights.hpp"
#include "reference/wide.hpp"
#include "support/files.hpp"

namespace ringlet::cpu {
namespace {

ir::Formula cast_to_half(DType half) {
  ir::Formula formula;
  formula.append({ir::ScalarOp::cast, half, {formula.operand(0, DType::f32)}});
  return formula;
}

// The order of axes in which the elements lie.
Dims memory_order(const Tensor& tensor) {
  Dims order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return tensor.strides[i]; });
  return order;
}

bool are_finite(const Tensor& halves) {
  const uint16_t exponent = halves.dtype == DType::f16 ? 0x7c00 : 0x7f80;
  return std::ranges::none_of(std::span(halves.as<uint16_t>(), halves.size()),
                              [&](uint16_t bits) { return (bits & exponent) == exponent; });
}

// Nothing, if a weight is out of the type's range.
std::optional<Tensor> rounded_weights(const Tensor& weights, DType half, ThreadPool& threads) {
  const Dims order = memory_order(weights);
  const Tensor dense = rounded(weights.transposed(order), half, threads);
  if (!are_finite(dense)) return {};
  Dims back(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = static_cast<int64_t>(axis);
  return dense.transposed(back);
}

}  // namespace

Rounding::Rounding(DType half) : formula_(cast_to_half(half)) {}

void Rounding::run(const std::byte* from, int64_t count, std::byte* to, ThreadPool& threads) const {
  for_ranges(threads, count, 1, [&](int64_t begin, int64_t end) {
    const Strided source{from + begin * float_bytes, 0, 1};
    if (begin < end) formula_.run(1, end - begin, &source, to + begin * narrow_bytes, 0);
  });
}

Tensor rounded(const Tensor& weights, DType half, ThreadPool& threads) {
  if (weights.dtype == half) return weights.dense();
  Tensor result = Tensor::empty(half, weights.shape);
  Rounding(half).run(reference::converted(weights, DType::f32).data, result.size(), result.data,
                     threads);
  release_pages(weights);
  return result;
}

void round_weights(ir::Function& function, DType half, ThreadPool& threads) {
  // Equal uses share one copy. No weight is freed meanwhile, so no address is reused.
  std::map<std::tuple<const std::byte*, Dims, Dims>, std::optional<Tensor>> known;
  ir::walk(function, [&](ir::Node& node) {
    if (!is_float_product(node)) return;
    const std::optional<Tensor> weights = passes::constant_weights(node.operand(1));
    if (!weights || weights->dtype != DType::f32 || !may_be_narrow(node, *weights)) return;
    const auto [entry, is_new] =
        known.try_emplace({weights->data, weights->shape, weights->strides});
    std::optional<Tensor>& halves = entry->second;
    if (is_new) halves = rounded_weights(*weights, half, threads);
    if (!halves) return;
    ir::Builder builder(node);
    node.set_operand(1, cast(constant(builder, *halves), DType::f32).value());
  });
  passes::remove_dead_code(function);
}

}  // namespace ringlet::cpu
