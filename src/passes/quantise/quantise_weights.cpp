// Rounds the weights of matmuls to 4 bits, with a scale for each block of 32 in a column.
//
//   %w = const f32[512, 2048]          %w = dequantise %codes, %scales, 0, [-8, ..., 7]
//   %y = matmul %x, %w          =>     %y = matmul %x, transpose(%w)
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>

#include "ir/builder/expr.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/precision.hpp"
#include "passes/weights.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

constexpr int64_t block_weights = 32;
constexpr int lowest_level = -8;
constexpr int level_count = 16;

// The weight that is furthest from zero takes the lowest level, which has no opposite. The scale
// that is returned is then the one with the least squared error. `codes` must hold zeros.
float quantise_block(std::span<const float> weights, uint8_t* codes) {
  float furthest = 0;
  for (const float weight : weights) {
    if (!std::isfinite(weight)) return weight;
    if (std::abs(weight) > std::abs(furthest)) furthest = weight;
  }
  const double to_levels = furthest != 0 ? lowest_level / double{furthest} : 0;
  double agreement = 0;
  double squares = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double above_lowest = weights[i] * to_levels - lowest_level;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative.
    const int code = std::min(static_cast<int>(above_lowest + 0.5), level_count - 1);
    codes[i / 2] |= code << (i % 2 * 4);
    const double level = code + lowest_level;
    agreement += level * weights[i];
    squares += level * level;
  }
  return squares != 0 ? static_cast<float>(agreement / squares) : 0;
}

struct Blocks {
  Tensor codes, scales;
};

// Nothing, if a weight is not finite.
std::optional<Blocks> quantise_blocks(const Tensor& filters, ThreadPool& threads) {
  const int64_t depth = filters.shape[1];
  const int64_t count = (depth + block_weights - 1) / block_weights;
  Blocks blocks{Tensor::zeros(DType::u8, {filters.shape[0], count * block_weights / 2}),
                Tensor::empty(DType::f32, {filters.shape[0], count})};
  std::atomic<bool> is_finite = true;
  for_each_filter(filters, threads, [&](int64_t output, std::span<const float> filter) {
    for (int64_t first = 0, index = output * count; first < depth; first += block_weights) {
      const float scale =
          quantise_block(filter.subspan(first, std::min(block_weights, depth - first)),
                         blocks.codes.as<uint8_t>() + index * block_weights / 2);
      blocks.scales.as<float>()[index++] = scale;
      if (!std::isfinite(scale)) is_finite = false;
    }
  });
  if (!is_finite) return {};
  return blocks;
}

Value* dequantised_matrix(Builder& builder, const Blocks& blocks, int64_t depth) {
  std::vector<float> levels(level_count);
  std::iota(levels.begin(), levels.end(), static_cast<float>(lowest_level));
  const Tensor zeros = Tensor::zeros(DType::f32, {1, 1}).broadcast_to(blocks.scales.shape);
  const Expr filters =
      make(Dequantise{.bits = 4, .block = block_weights, .columns = depth},
           {constant(builder, blocks.codes), constant(builder, blocks.scales),
            constant(builder, zeros), constant(builder, Tensor::of({level_count}, levels))});
  return transpose(filters, {1, 0}).value();
}

}  // namespace

void quantise_weights(Function& function, ThreadPool& threads) {
  WeightCache<std::optional<Blocks>> cache;
  walk(function, [&](Node& node) {
    const std::optional<Tensor> filters = node.is<MatMul>() ? filters_of(node) : std::nullopt;
    if (!filters || filters->size() < min_quantised_weights) return;
    if (filters->shape[1] < block_weights) return;
    const auto blocks =
        cache.get({*filters}, {}, [&] { return quantise_blocks(*filters, threads); });
    if (!blocks) return;
    Builder builder(node);
    node.set_operand(1, dequantised_matrix(builder, *blocks, filters->shape[1]));
  });
  remove_dead_code(function);
}

}  // namespace ringlet::passes
