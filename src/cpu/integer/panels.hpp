// Packs the second operand of an 8-bit product into the panels that the microkernels read.
#pragma once

#include "cpu/integer/microkernels.hpp"
#include "ir/primitives.hpp"
#include "support/tensor.hpp"
#include "support/thread_pool.hpp"

namespace ringlet::cpu::integer {

// The `packed` format whose data are Panels. Its parameters are the width, and whether the weights
// are small.
constexpr std::string_view panels_format = "integer_panels";

// [matrix][panel], with a matrix for each batch index of a matmul or each group of a convolution.
class Panels {
 public:
  Panels() = default;
  // `a` and `b` are the types of the product's operands, and `shape` is the second one's.
  Panels(const Microkernels& kernels, const ir::Op& op, DType a, DType b, DimsView shape);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t groups() const { return (depth_ + kernels_->group - 1) / kernels_->group; }
  int64_t count() const { return (columns_ + kernels_->width - 1) / kernels_->width; }
  int64_t panel_bytes() const { return panel_bytes_; }
  int64_t matrix_bytes() const { return count() * panel_bytes(); }
  int64_t bytes() const { return matrices_ * matrix_bytes(); }

  // Says where the operand's elements lie, which pack() must know.
  void set_source(DimsView shape, DimsView strides);
  void pack(const std::byte* source, std::byte* to, ThreadPool& threads) const;

 private:
  void pack_run(const uint8_t* matrix, int64_t first, int64_t end, std::byte* to) const;
  void pack_group(const uint8_t* matrix, int64_t group, int64_t column, uint8_t* to) const;
  void write_column_terms(std::byte* panel) const;

  const Microkernels* kernels_ = nullptr;
  bool is_conv_ = false;
  bool shifts_a_ = false;
  uint8_t flip_ = 0;
  int64_t matrices_ = 0;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  int64_t panel_bytes_ = 0;

  Dims matrix_offsets_;
  Dims depth_offsets_;
  int64_t column_step_ = 0;
  std::vector<int32_t> ones_;  // A staged row.
};

}  // namespace ringlet::cpu::integer
