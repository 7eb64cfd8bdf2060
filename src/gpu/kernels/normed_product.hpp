// A layer norm and the product that reads it. For a few rows, as when decoding, each of the
// product's groups normalises them for itself, into shared memory. For more, the two kernels run in
// turn.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu::kernels {

constexpr std::string_view normed_product = "normed_product";  // The fusion's kind.

bool may_normalise_rows(const ir::Node& norm, const ir::Node& product);

// Has a product's kernels take their left factor from `p.normed`. Its scale and bias are the last
// two operands, and the rows themselves, which are dense, the first.
class NormedRows {
 public:
  explicit NormedRows(const ir::Node& norm);

  int64_t max_rows() const;
  void print(Printer& printer) const;
  void bind(Launch& launch, const Call& call) const;

 private:
  ir::LayerNorm op_;
  DType dtype_;
  int64_t depth_;
};

runtime::Kernel matmul_kernel(const ir::Node& node, KernelRegistry& registry,
                              const std::optional<NormedRows>& normed);

// `kernel_for` gives the kernel that each of the two nodes has by itself.
runtime::Kernel normed_product_kernel(
    const ir::Node& fusion, KernelRegistry& registry,
    const std::function<runtime::Kernel(const ir::Node&)>& kernel_for);

}  // namespace ringlet::gpu::kernels
