// Matmuls of float64 and of 32-bit and 64-bit integers, which are summed in their own type.
#include <algorithm>
#include <array>

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/matrices.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/formats/wide.cpp"
#include <hwy/foreach_target.h>  // Must come before the other Highway headers.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringlet::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int panel_vectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

int64_t panel_bytes() { return panel_vectors * hn::MaxLanes(hn::ScalableTag<uint8_t>()); }

template <class T>
const T* row_of(const Tile& tile, int row) {
  return reinterpret_cast<const T*>(
      displaced(tile.a, tile.a_offsets[std::min(row, tile.rows - 1)]));
}

// Rows past the tile's last repeat it, and are not stored.
template <class T, int Rows>
HWY_NOINLINE void multiply_panel(const Tile& tile, int top, const T* b, T* c) {
  const hn::ScalableTag<T> d;
  constexpr int64_t lanes = hn::MaxLanes(d);
  std::array<const T*, Rows> a;
  std::array<std::array<hn::Vec<decltype(d)>, panel_vectors>, Rows> sums;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    a[row] = row_of<T>(tile, top + row);
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) sums[row][v] = hn::Zero(d);
  }
  for (int64_t k = 0, depth = tile.depth; k < depth; ++k, b += panel_vectors * lanes) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const auto factor = hn::Set(d, a[row][k]);
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
        sums[row][v] = hn::MulAdd(factor, hn::LoadU(d, b + v * lanes), sums[row][v]);
      }
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    if (top + row >= tile.rows) break;
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) {
      hn::StoreU(sums[row][v], d, c + (top + row) * tile.c_row_step + v * lanes);
    }
  }
}

template <class T>
T dot(const T* a, const T* b, int64_t depth) {
  const hn::ScalableTag<T> d;
  constexpr int64_t lanes = hn::MaxLanes(d);
  auto even = hn::Zero(d);
  auto odd = hn::Zero(d);
  for (; depth >= 2 * lanes; depth -= 2 * lanes, a += 2 * lanes, b += 2 * lanes) {
    even = hn::MulAdd(hn::LoadU(d, a), hn::LoadU(d, b), even);
    odd = hn::MulAdd(hn::LoadU(d, a + lanes), hn::LoadU(d, b + lanes), odd);
  }
  for (int64_t at = 0; at < depth; at += lanes) {
    even = hn::MulAdd(hn::LoadN(d, a + at, depth - at), hn::LoadN(d, b + at, depth - at), even);
  }
  return hn::ReduceSum(d, hn::Add(even, odd));
}

template <class T>
void multiply_tile(const Tile& tile) {
  const int64_t width = tile.b_layout->width;
  const T* b = reinterpret_cast<const T*>(tile.b);
  for (int64_t left = 0; left < tile.columns; left += width, b += tile.b_panel_step) {
    T* c = reinterpret_cast<T*>(tile.c) + left;
    if (width > 1 && tile.rows > 2) {
      multiply_panel<T, tile_rows>(tile, 0, b, c);
      continue;
    }
    for (int row = 0; row < tile.rows; ++row) {
      if (width > 1) {
        multiply_panel<T, 1>(tile, row, b, c);
      } else {
        c[row * tile.c_row_step] = dot(row_of<T>(tile, row), b, tile.depth);
      }
    }
  }
}

// Integers wrap, so their sign does not matter.
auto* find_microkernel(DType dtype) {
  if (dtype == DType::f64) return multiply_tile<double>;
  return size_of(dtype) == 4 ? multiply_tile<uint32_t> : multiply_tile<uint64_t>;
}

}  // namespace
}  // namespace ringlet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringlet::cpu {
namespace {

// Up to this many columns, dot products do less work than a panel that is mostly padding.
constexpr int64_t max_dot_columns = 4;

std::optional<ConstantWeights> match_wide(const ir::Node& node, DType /*precision*/) {
  const Tensor* values = is_wide_gemm(node) ? constant_of(node.operand(1)) : nullptr;
  if (values == nullptr) return {};
  return ConstantWeights{*values};
}

PackedWeights pack_wide_weights(const ir::Node& node, const ConstantWeights& weights,
                                const Packing& packing) {
  const Matrices from = matrices_of(node.op, weights.values);
  const Panels layout = wide_panels(from);
  const Tensor data = Tensor::empty(from.dtype, {std::ssize(from.offsets), layout.matrix_step()});
  pack_wide(from, layout, data.data, packing.threads);
  return {layout, data};
}

// A block has the whole depth, and takes half of L2 if one panel fits that.
GemmPlan plan_wide(const Problem& problem, const ThreadPool& threads) {
  const Panels& layout = problem.panels;
  const int64_t bytes = std::max<int64_t>(layout.panel_step, 1) * size_of(layout.storage);
  const int64_t panels = even_size(layout.count(), std::max<int64_t>(cache_bytes() / 2 / bytes, 1));
  const int64_t batch = problem.batch();
  const int64_t tiles = divide_up(problem.rows(), tile_rows);
  // A tile's multiply-adds for one element of `b` take about as long as a unit of work.
  const int64_t tasks = task_count(threads, batch * tiles * (layout.matrix_step() + 64));
  const int64_t row_parts = std::min(divide_up(tasks, batch), tiles);
  const int64_t column_parts = std::min(divide_up(tasks, batch * row_parts), layout.count());
  return {{.microkernel = RINGLET_DISPATCH(find_microkernel)(layout.storage),
           .width = layout.width,
           .depth = problem.depth,
           .columns = panels * layout.width},
          {.tasks = std::min(tasks, batch * row_parts * column_parts),
           .row_parts = row_parts,
           .column_parts = column_parts,
           .row_unit = tile_rows,
           .column_unit = layout.width}};
}

}  // namespace

bool is_wide_gemm(const ir::Node& node) {
  if (!node.is<ir::MatMul>()) return false;
  const DType dtype = node.operand(0)->dtype();
  return dtype == DType::f64 || (is_integer(dtype) && bit_width(dtype) >= 32);
}

Panels wide_panels(const Matrices& weights) {
  const int64_t width = weights.columns <= max_dot_columns
                            ? 1
                            : RINGLET_DISPATCH(panel_bytes)() / size_of(weights.dtype);
  return {.width = width,
          .rows = weights.depth,
          .columns = weights.columns,
          .storage = weights.dtype,
          .panel_step = weights.depth * width,
          .row_step = width,
          .left = weights.dtype};
}

void pack_wide(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads) {
  const int64_t size = size_of(from.dtype);
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t left = index % panels.count() * panels.width;
      const int64_t columns = std::min(panels.width, panels.columns - left);
      const int64_t offset = from.offsets[index / panels.count()] + left * from.column_step;
      std::byte* panel = to + index * panels.panel_step * size;
      if (columns < panels.width) std::fill_n(panel, panels.panel_step * size, std::byte{});
      copy_matrix(size, panels.rows, columns,
                  {from.data + offset * size, from.row_step, from.column_step}, panel,
                  panels.width);
    }
  };
  for_ranges(threads, std::ssize(from.offsets) * panels.count(), panels.panel_step, pack_panels);
}

constinit const WeightFormat wide_format{
    .name = "wide",
    .matmul_step = "wide_matmul",
    .match = match_wide,
    .pack = pack_wide_weights,
    .plan = plan_wide,
};

}  // namespace ringlet::cpu
#endif
