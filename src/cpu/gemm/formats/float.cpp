// Float weights, in panels of float32, float16 or bfloat16. The arithmetic is float32 for all.
#include <array>
#include <cstring>

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/formats/rounding.hpp"
#include "cpu/gemm/matrices.hpp"

namespace ringlet::cpu {
namespace {

bool repeats_elements(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) return true;
  }
  return false;
}

bool has_small_matrices(const Tensor& batch) {
  constexpr int64_t max_small_elements = 256;
  const int64_t elements = element_count(DimsView(batch.shape).last(2));
  return batch.dtype == DType::f32 && elements <= max_small_elements && elements < batch.size();
}

std::optional<ConstantWeights> match_floats(const ir::Node& node, DType /*precision*/) {
  if (!is_float_gemm(node)) return {};
  std::optional<Tensor> values = passes::constant_weights(node.operand(1));
  if (!values) return {};
  // These would be multiplied in size, and matmul can read them as they are.
  if (node.is<ir::MatMul>() && (repeats_elements(*values) || has_small_matrices(*values)))
    return {};
  return ConstantWeights{*std::move(values)};
}

// Small weights stay in the cache, where narrowing saves no time. A depthwise kernel reads only
// f32.
bool may_be_narrow(const ir::Node& node, const Tensor& weights) {
  constexpr int64_t min_narrowed_elements = 1 << 16;
  return weights.size() >= min_narrowed_elements && !has_groups_in_vectors(node.op, weights.shape);
}

std::optional<PackedWeights> pack_as(const Matrices& from, DType storage, ThreadPool& threads) {
  const Panels layout = Panels::of(from.rows(), from.columns, storage);
  Tensor data = Tensor::empty(layout.storage, {std::ssize(from.offsets), layout.matrix_step()});
  if (!pack_floats(from, layout, data.data, threads)) return {};
  return PackedWeights{layout, std::move(data)};
}

// A 16-bit type that holds every value halves the bytes that decoding reads, and changes no result.
PackedWeights pack_narrowest(const Matrices& from, ThreadPool& threads) {
  if (from.dtype != DType::f32) return *pack_as(from, from.dtype, threads);
  constexpr int64_t sample_side = 16;
  Matrices sample = from;  // It rules out nearly all weights before any memory is touched.
  sample.offsets.resize(1);
  sample.depth = std::min(from.depth, sample_side);
  sample.columns = std::min(from.columns, sample_side);
  for (const DType storage : {DType::bf16, DType::f16}) {
    if (!pack_as(sample, storage, threads)) continue;
    if (std::optional<PackedWeights> packed = pack_as(from, storage, threads)) return *packed;
  }
  return *pack_as(from, DType::f32, threads);
}

PackedWeights pack_float_weights(const ir::Node& node, const ConstantWeights& weights,
                                 const Packing& packing) {
  const Tensor& values = weights.values;
  const bool is_wide = values.dtype == DType::f32;
  const bool may_narrow = may_be_narrow(node, values);
  if (is_wide && may_narrow && packing.precision != DType::f32) {
    if (const auto halves = rounded_weights(values, packing.precision, packing.threads)) {
      return pack_narrowest(matrices_of(node.op, *halves), packing.threads);
    }
  }
  const Matrices from = matrices_of(node.op, values);
  // A float32 conv is seldom short of bandwidth.
  PackedWeights packed = may_narrow && (!is_wide || node.is<ir::MatMul>())
                             ? pack_narrowest(from, packing.threads)
                             : *pack_as(from, DType::f32, packing.threads);
  packed.can_gather = node.is<ir::MatMul>() && values.rank() == 2 &&
                      (is_wide || values.dtype == packed.layout.storage);
  return packed;
}

// Widens narrow panels, or packs part of a strided matrix.
void unpack_floats(const Tile& tile, int64_t /*first_row*/, float* to) {
  const Microkernels& kernels = microkernels();
  const int64_t width = kernels.panel_width;
  const int64_t rows = tile.taps * tile.depth;
  const int64_t column_step = tile.b_panel_step / width;
  const int64_t panel_bytes = tile.b_panel_step * size_of(tile.b_dtype);
  const std::byte* from = tile.b;
  for (int64_t left = 0; left < tile.columns; left += width, from += panel_bytes) {
    if (tile.b_dtype != DType::f32) {
      kernels.widen(from, rows * width, tile.b_dtype, to + left * rows);
    } else {
      const int64_t columns = std::min(width, tile.columns - left);
      kernels.pack_panel({from, rows, columns, tile.b_row_step, column_step}, to + left * rows,
                         width);
    }
  }
}

void gather_floats(const Panels& layout, const std::byte* packed, int64_t row, DType dtype,
                   std::byte* to) {
  const int64_t size = size_of(layout.storage);
  const auto read = [&](int64_t first, int64_t count, std::byte* elements) {
    const std::byte* from = packed + (layout.column_start(row) + first * layout.width) * size;
    copy_matrix(size, 1, count, {from, 0, layout.width}, elements, 0);
  };
  if (dtype == layout.storage) return read(0, layout.rows, to);
  constexpr int64_t chunk = 256;  // A multiple of every vector's length.
  alignas(line_bytes) std::array<std::byte, chunk * narrow_bytes> narrow{};
  std::array<float, chunk> wide;
  for (int64_t first = 0; first < layout.rows; first += chunk) {
    const int64_t count = std::min(chunk, layout.rows - first);
    read(first, count, narrow.data());
    microkernels().widen(narrow.data(), chunk, layout.storage, wide.data());
    std::memcpy(to + first * float_bytes, wide.data(), count * float_bytes);
  }
}

}  // namespace

bool is_float_gemm(const ir::Node& node) {
  return node.traits().has(ir::Traits::contraction) && node.operand(0)->dtype() == DType::f32 &&
         node.operand(1)->dtype() == DType::f32;
}

constinit const WeightFormat float_format{
    .name = "float",
    .matmul_step = "matmul",
    .conv_step = "conv",
    .match = match_floats,
    .pack = pack_float_weights,
    .plan =
        [](const Problem& problem, const ThreadPool& pool) {
          return plan_floats(problem, pool.size(), microkernels());
        },
    .unpack = unpack_floats,
    .gather_row = gather_floats,
};

}  // namespace ringlet::cpu
