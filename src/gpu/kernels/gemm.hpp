// The GEMM and GEMV kernels, which matmuls and convolutions share.
//
// Each caller prints these functions, which read its two factors as a batch of matrices:
//
//   Row row_of(p, batch, row)              Number left(p, Row, k)
//   Column column_of(p, batch, column)     Number right(p, Column, k)
//   Index result_row(p, batch, row)        Index result_column(p, batch, column)
//
// The last two count in the result's last axis and in all its others, and a row of -1 is dropped.
// A caller may also define RUN and right_run(p, Column, k, Number* run), which reads that many at
// once.
#pragma once

#include "gpu/kernels/codegen/formulas.hpp"

namespace ringlet::gpu::kernels {

// How the 256 threads of a group load a tile of SIDE lines by DEPTH steps, four elements each.
// Defines line_of(along_depth, i) and depth_of(along_depth, i).
extern const std::string_view tile_loads_text;

struct GemmSizes {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

// Whether neighbouring elements of each factor follow one another in depth.
struct Orientation {
  bool left_along_depth = true;
  bool right_along_depth = true;
};

// A node's epilogue. It prints apply_epilogue(p, row, column, sum), which writes one result.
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

class Gemm {
 public:
  // `printer` has the epilogue and the factors. The sizes bound those of any run.
  Gemm(KernelRegistry& registry, const Epilogue& epilogue, const Printer& printer, int64_t run,
       const GemmSizes& min_sizes, const GemmSizes& max_sizes);

  void plan(LaunchPlan& plan, const Call& call, const GemmSizes& sizes, Orientation orientation,
            const std::function<void(Launch&)>& bind_factors) const;

 private:
  using Binder = std::function<Launch&(Launch&)>;
  void plan_gemv(LaunchPlan& plan, const GemmSizes& sizes, Orientation orientation,
                 const Binder& bind) const;
  void plan_tiles(LaunchPlan& plan, const GemmSizes& sizes, Orientation orientation,
                  const Binder& bind) const;

  Epilogue epilogue_;
  Hardware hardware_;
  int64_t run_;
  int64_t gemv_rows_;
  Routine gemv_;
  Routine small_tiles_;
  Routine large_tiles_;
  Routine split_k_sum_;
};

}  // namespace ringlet::gpu::kernels
