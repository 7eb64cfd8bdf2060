// The table of weight formats, which the packing pass, the GEMM driver, gathers and the tests read.
//
// A format is a file in this folder that defines its row and its microkernel.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "cpu/gemm/gemm.hpp"
#include "passes/weights.hpp"

namespace ringlet::cpu {

using passes::ConstantWeights;

struct Packing {
  ThreadPool& threads;
  DType precision = DType::f32;  // Or f16 or bf16, if the user allows rounding to that.
};

struct PackedWeights {
  Panels layout;
  Tensor data;
  bool can_gather = false;  // Whether `gather_row` gives back the very bytes of the weights.
};

struct WeightFormat {
  std::string_view name;         // Of its `packed` nodes.
  std::string_view matmul_step;  // The names of its kernels, for listings and profiles.
  std::string_view conv_step;

  // The weights of a matmul, conv or conv_transpose, if this format takes them. Must be cheap.
  std::optional<ConstantWeights> (*match)(const ir::Node& node, DType precision);
  PackedWeights (*pack)(const ir::Node& node, const ConstantWeights& weights,
                        const Packing& packing);
  // Chooses the microkernel, the blocks and the threads' shares, once for each shape.
  GemmPlan (*plan)(const Problem& problem, const ThreadPool& threads);

  // The rest are optional.

  // Converts `count` elements of the left side, which are a row, to what the microkernel reads.
  // A format that has `unpack` may return false, and the row then meets unpacked weights.
  bool (*prepare_left)(const Panels& layout, const std::byte* from, int64_t count, std::byte* to);
  // Whether that instead halves the whole left side, before a GEMM that takes each pair of
  // elements for one float.
  bool reads_pairs;
  // Writes the tile's block of `b` as float32 panels. The block starts at this row of the matrix.
  void (*unpack)(const Tile& tile, int64_t first_row, float* to);
  // Reads a row of a table whose transpose was packed, as when a decoder's embedding is also its
  // last layer. The table itself then need not be kept.
  void (*gather_row)(const Panels& layout, const std::byte* packed, int64_t row, DType dtype,
                     std::byte* to);
};

extern const WeightFormat wide_format, quantised_dots_format, quantised_format, int8_format,
    bf16_pairs_format, float_format;

// The first that matches a node packs its weights.
inline constexpr std::array weight_formats{&wide_format, &quantised_dots_format, &quantised_format,
                                           &int8_format, &bf16_pairs_format,     &float_format};

// What a `packed` node says. Reading it fails if it was made for another instruction set.
struct PackedForm {
  const WeightFormat* format = nullptr;
  Panels layout;

  static PackedForm of(const ir::Packed& packed);
  ir::Packed with(const Tensor& data) const;
};

// Three formats also take weights that are not constant, which are then packed on each run.
bool is_float_gemm(const ir::Node& node);
bool is_int8_gemm(const ir::Node& node);
Panels int8_panels(const Matrices& weights, DType left, bool is_small = false);
void pack_int8(const Matrices& from, const Panels& layout, std::byte* to, ThreadPool& threads);
bool is_wide_gemm(const ir::Node& node);
Panels wide_panels(const Matrices& weights);
void pack_wide(const Matrices& from, const Panels& panels, std::byte* to, ThreadPool& threads);

// The plan of any format whose panels are floats to these microkernels.
GemmPlan plan_floats(const Problem& problem, int threads, const Microkernels& kernels);

}  // namespace ringlet::cpu
