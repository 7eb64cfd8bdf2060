// The GEMM and GEMV kernels, which matmuls and convolutions share.
//
// Each caller prints these functions, which read its two factors as a batch of matrices:
//
//   Row row_of(p, batch, row)              Location left_at(p, Row, k)
//   Column column_of(p, batch, column)     Location right_at(p, Column, k)
//   Index result_row(p, batch, row)        Index result_column(p, batch, column)
//
// The last two count in all the result's axes but the last, and in its last. A row of -1 is
// dropped, and a batch's columns are neighbours. Quantised weights have no right_at, and their
// Column is its number.
#pragma once

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/variants.hpp"
#include "gpu/kernels/matrix/cores.hpp"
#include "gpu/kernels/weights.hpp"

namespace ringlet::gpu::kernels {

struct GemmSizes {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

// The tensors that the caller has printed.
struct Factors {
  struct Input {
    std::string name;
    DType dtype;
  };
  Input left, right;
  std::optional<Codes> codes;  // In place of `right`.
  bool is_windowed = false;    // Locating an element takes divisions.
};

struct Readings {
  Reading left, right;
};

// A node's epilogue. It prints apply_epilogue(p, row, column, sum), which writes one result, and
// that in parts, for a kernel which asks memory for several results' operands at once.
class Epilogue {
 public:
  Epilogue(const ir::Node& node, const ir::Formula& formula);

  // Also defines Number, which the sums are in, and multiply_add(a, b, c).
  Printer printer() const;
  void bind(Launch& launch, const Call& call) const;

  DType number() const;

 private:
  DType product_;  // As the formula reads it.
  Terms terms_;
  int64_t rank_;
};

// A way to multiply. A group has this many results, and takes this much of the depth in a turn.
struct Tiling {
  enum class Kind : uint8_t { gemv, tiles, cores };

  Kind kind;
  int64_t rows = 0, columns = 0, depth = 0;

  std::string name() const;
};

class Gemm {
 public:
  // `printer` has the epilogue and the factors. The sizes bound those of any run.
  Gemm(KernelRegistry& registry, Epilogue epilogue, Printer printer, Factors factors,
       const GemmSizes& min_sizes, const GemmSizes& max_sizes);

  void plan(LaunchPlan& plan, const Call& call, const GemmSizes& sizes, Readings readings,
            const std::function<void(Launch&)>& bind_factors) const;

 private:
  using Binder = std::function<Launch&(Launch&)>;

  Tiling default_tiling(const GemmSizes& sizes) const;
  std::vector<Tiling> tilings(const GemmSizes& sizes) const;  // The default first.
  Routine routine(const Tiling& tiling) const;
  Routine print_gemv() const;
  Routine print_tiles(const Tiling& tiling) const;
  Routine split_k_sum() const;

  void plan_gemv(LaunchPlan& plan, const GemmSizes& sizes, Readings readings,
                 const Binder& bind) const;
  void plan_tiles(LaunchPlan& plan, const GemmSizes& sizes, Readings readings, const Tiling& tiling,
                  const Binder& bind) const;
  Place partial_sums(LaunchPlan& plan, const GemmSizes& sizes, int64_t splits) const;
  void plan_sum(LaunchPlan& plan, const GemmSizes& sizes, Place sums, int64_t splits,
                const Binder& bind) const;

  KernelRegistry* registry_;
  Hardware hardware_;
  Epilogue epilogue_;
  Printer printer_;
  Factors factors_;
  std::optional<DType> core_factor_;  // What matrix cores multiply, if they may.
  int64_t gemv_rows_;
  Routines routines_;
};

}  // namespace ringlet::gpu::kernels
