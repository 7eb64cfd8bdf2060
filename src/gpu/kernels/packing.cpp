// Replaces constant weights with the layouts of weights.hpp, once for all their equal uses.
//
//   %w = dequantise %codes, %scales, %zeros, %levels       %w = packed "gpu_codes" f32[512, 2048]
//   %y = matmul %x, transpose(%w)                    =>    %y = matmul %x, %w
//
//   %w = map cast<f32>(const f16[512, 2048])         =>    %w = packed "gpu_strided" f32[512, 2048]
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/parallel.hpp"
#include "gpu/kernels/weights.hpp"
#include "gpu/passes/gpu_passes.hpp"
#include "passes/weights.hpp"
#include "support/files/files.hpp"

namespace ringlet::gpu::kernels {
namespace {

using passes::ConstantWeights;

// Columns that are packed together, so that each line of the result is written once.
constexpr int64_t packed_columns = 16;

// Finds whether the codebook is consecutive integers, perhaps once the sign bit is flipped.
void find_linear_codebook(const ConstantWeights& source, Codes& codes) {
  const std::optional<uint32_t> flip = source.linearising_flip();
  if (!flip) return;
  const float lowest = source.codebook[*flip];
  if (std::abs(lowest) > 256 || std::rint(lowest) != lowest) return;
  codes.is_linear = true;
  codes.flip = *flip;
  codes.lowest = static_cast<int64_t>(lowest);
}

// A source with no scales is a matrix of integers.
ir::Packed pack_codes(const ConstantWeights& source, ThreadPool& threads) {
  Codes codes{.depth = source.op.columns,
              .columns = source.values.shape[0],
              .bits = std::countr_zero(source.codebook.size()),
              .block = source.op.block,
              .has_scales = source.scales.dtype != DType::undefined};
  find_linear_codebook(source, codes);
  std::vector<float> reals;
  if (codes.has_scales) {
    reals = passes::floats_of(source.scales.transposed(Dims{1, 0}));
    const std::vector<float> zeros = passes::floats_of(source.zero_points.transposed(Dims{1, 0}));
    codes.has_zeros = std::ranges::adjacent_find(zeros, std::not_equal_to()) != zeros.end();
    codes.zero = std::bit_cast<int32_t>(zeros[0]);
    if (codes.has_zeros) reals.insert(reals.end(), zeros.begin(), zeros.end());
  }
  if (!codes.is_linear) reals.insert(reals.end(), source.codebook.begin(), source.codebook.end());

  const Tensor data = Tensor::empty(DType::u32, {codes.scales_start() + std::ssize(reals)});
  std::ranges::copy(reals, data.as<float>() + codes.scales_start());
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    for (int64_t left = begin * packed_columns; left < end * packed_columns;
         left += packed_columns) {
      const int64_t right = std::min(left + packed_columns, codes.columns);
      auto* line = data.as<uint32_t>();
      for (int64_t top = 0; top < codes.depth;
           top += codes.codes_in_word(), line += codes.columns) {
        for (int64_t column = left; column < right; ++column) {
          line[column] = source.word_at(column, top, codes.bits);
        }
      }
    }
  };
  cpu::for_ranges(threads, divide_up(codes.columns, packed_columns), packed_columns * codes.depth,
                  pack_panels);
  release_pages(source.values);
  return {std::string(Codes::format), passes::parameters_of(codes), data};
}

ConstantWeights weights_of_integers(const Tensor& matrix) {
  const int64_t depth = matrix.shape[0];
  return {.values = matrix.transposed(Dims{1, 0}),
          .op = {.bits = 8, .block = depth, .columns = depth},
          .codebook = passes::codebook_of(matrix.dtype)};
}

// The order of the axes in memory, outermost first. A matrix keeps its own, so is seldom copied.
Dims order_for(const ir::Node& node, const Tensor& weights) {
  Dims order(weights.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto* conv = node.as<ir::Conv>();
  if (node.is<ir::MatMul>()) {
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t axis) { return weights.strides[axis]; });
  } else if (conv != nullptr && has_narrow_groups(*conv, node.operand(1)->shape())) {
    std::ranges::rotate(order,
                        order.begin() + 1);  // Neighbouring threads read neighbouring filters.
  }
  return order;
}

ir::Packed pack_strided(const Tensor& weights, const Dims& order) {
  const Tensor data = weights.transposed(order).dense();
  Dims strides(order.size());
  for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = data.strides[i];
  return {std::string(Weights::format), strides, data};
}

using PackedCache = passes::WeightCache<ir::Packed>;

void pack_dequantised(ir::Node& node, size_t operand, int64_t depth_axis, PackedCache& cache,
                      ThreadPool& threads) {
  // A 16-bit product's weights are rounded by its kernel, if at all.
  const ir::Value* wide =
      node.is<ir::MatMul>() ? cast_source(node.operand(1), DType::f32) : nullptr;
  const auto weights =
      passes::quantised_weights(wide != nullptr ? wide : node.operand(operand), depth_axis);
  if (!weights) return;
  ir::Packed packed = cache.get(*weights, {}, [&] { return pack_codes(*weights, threads); });
  auto codes = passes::layout_from<Codes>(packed.parameters);
  codes.depth_axis = depth_axis;
  packed.parameters = passes::parameters_of(codes);
  passes::replace_with_packed(node, operand, std::move(packed));
}

void pack_constant(ir::Node& node, PackedCache& cache, ThreadPool& threads) {
  const ir::Value* operand = node.operand(1);
  const Tensor* weights =
      operand->dtype() == DType::f32 ? passes::widened_constant(operand) : ir::constant_of(operand);
  if (weights == nullptr || weights->size() == 0) return;
  const auto* conv = node.as<ir::Conv>();
  const bool is_integer_matrix = node.is<ir::MatMul>() && weights->rank() == 2 &&
                                 ir::product_dtype(weights->dtype) != weights->dtype;
  if (!is_integer_matrix && weights->dtype == operand->dtype() &&
      (conv == nullptr || !has_narrow_groups(*conv, operand->shape()))) {
    return;
  }
  const Dims order = is_integer_matrix ? Dims{} : order_for(node, *weights);
  const auto pack = [&] {
    return is_integer_matrix ? pack_codes(weights_of_integers(*weights), threads)
                             : pack_strided(*weights, order);
  };
  passes::replace_with_packed(node, 1, cache.get({*weights}, order, pack));
}

}  // namespace

void pack_quantised_weights(ir::Function& function, ThreadPool& threads) {
  PackedCache cache;
  ir::walk(function, [&](ir::Node& node) {
    if (node.is<ir::MatMul>()) pack_dequantised(node, 1, 0, cache, threads);
    if (!node.is<ir::Gather>()) return;
    for (const int64_t depth_axis : {1, 0}) pack_dequantised(node, 0, depth_axis, cache, threads);
  });
}

void pack_weights(ir::Function& function, ThreadPool& threads) {
  PackedCache cache;
  ir::walk(function, [&](ir::Node& node) {
    if (epilogue_of(node.op) != nullptr) pack_constant(node, cache, threads);
  });
}

}  // namespace ringlet::gpu::kernels
