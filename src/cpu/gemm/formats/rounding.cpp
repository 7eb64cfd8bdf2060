#include "cpu/gemm/formats/rounding.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/parallel.hpp"
#include "reference/wide.hpp"
#include "support/files/files.hpp"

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

}  // namespace

Rounding::Rounding(DType half) : formula_(cast_to_half(half)) {}

void Rounding::run(const std::byte* from, int64_t count, std::byte* to) const {
  const Strided source{from, 0, 1};
  if (count > 0) formula_.run(1, count, &source, to, 0);
}

Tensor rounded(const Tensor& weights, DType half, ThreadPool& threads) {
  if (weights.dtype == half) return weights.dense();
  Tensor result = Tensor::empty(half, weights.shape);
  const Tensor wide = reference::converted(weights, DType::f32);
  const Rounding rounding(half);
  for_ranges(threads, result.size(), 1, [&](int64_t begin, int64_t end) {
    rounding.run(wide.data + begin * float_bytes, end - begin, result.data + begin * narrow_bytes);
  });
  release_pages(weights);
  return result;
}

std::optional<Tensor> rounded_weights(const Tensor& weights, DType half, ThreadPool& threads) {
  const Dims order = memory_order(weights);
  const Tensor dense = rounded(weights.transposed(order), half, threads);
  if (!are_finite(dense)) return {};
  Dims back(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = static_cast<int64_t>(axis);
  return dense.transposed(back);
}

}  // namespace ringlet::cpu
