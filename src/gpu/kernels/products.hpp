// The loops that matrix products and convolutions share.
//
// Each is a batch of matrix products, whose factors a text of its own finds:
//
//   Row row_of(p, batch, row)              Number left(p, Row, k)
//   Column column_of(p, batch, column)     Number right(p, Column, k)
//   Index result_row(p, batch, row)        Index result_column(p, batch, column)
//
// The last two count in the result's last axis and in all its others, and a row of -1 is dropped.
// A text may also define RUN and right_run(p, Column, k, Number* run), which reads that many at
// once.
#pragma once

#include "gpu/kernels/formulas.hpp"

namespace ringlet::gpu::kernels {

// How the 256 threads of a group load a tile of SIDE lines by DEPTH steps, four elements each.
// Defines line_of(along_depth, i) and depth_of(along_depth, i).
extern const std::string_view tile_loads_text;

struct ProductSizes {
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

// A node's epilogue. It prints finish(p, row, column, sum), which writes one result.
class Epilogue {
 public:
  Epilogue(const ir::Node& node, const ir::Formula& formula);

  // Also defines Number, which the sums are in, and multiply_add(a, b, c).
  Printer printer() const;
  void bind(Launch& launch, const Call& call) const;

  DType number() const;

 private:
  Terms terms_;
  DType product_;
  int64_t rank_;
};

class Product {
 public:
  // `printer` has the epilogue and the factors. The sizes bound those of any run.
  Product(Codebook& codes, const Epilogue& epilogue, const Printer& printer, int64_t run,
          const ProductSizes& least, const ProductSizes& most);

  void plan(Plan& plan, const Call& call, const ProductSizes& sizes, Orientation orientation,
            const std::function<void(Launch&)>& bind_factors) const;

 private:
  using Binder = std::function<Launch&(Launch&)>;
  void plan_thin(Plan& plan, const ProductSizes& sizes, Orientation orientation,
                 const Binder& bind) const;
  void plan_tiles(Plan& plan, const ProductSizes& sizes, Orientation orientation,
                  const Binder& bind) const;

  Epilogue epilogue_;
  Hardware hardware_;
  int64_t run_;
  int64_t thin_rows_;
  Routine thin_;
  Routine small_tiles_;
  Routine large_tiles_;
  Routine sum_parts_;
};

}  // namespace ringlet::gpu::kernels
