// The first two operands of a matmul or a conv, in the form that their weight format multiplies.
#pragma once

#include "cpu/gemm/formats/formats.hpp"
#include "cpu/kernels.hpp"

namespace ringlet::cpu {

class Factors {
 public:
  explicit Factors(const ir::Node& node);

  const WeightFormat& format() const { return *form_.format; }
  bool is_constant() const { return is_constant_; }
  // The other formats read each weight once for all the rows, which must then be evenly spaced.
  Needs left_needs() const {
    return form_.format == &float_format ? Needs::unit_last_stride : Needs::dense;
  }

  void prepare(const ir::Op& op, const Call& call);
  View left(const Call& call) const;  // The shape and strides that the GEMM sees.
  const Matrices& matrices() const { return matrices_; }  // Only if they are packed.
  const Panels& panels() const { return form_.layout; }
  Problem problem() const;  // With what is known of `b`, but for its leading axes.

  struct Addresses {
    const std::byte* a;
    const std::byte* b;
  };
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // Converts what must be converted on each run.
  Addresses bind(const Call& call, std::byte* scratch);

 private:
  PackedForm form_;
  bool is_constant_;
  bool is_packed_;  // Only a float matmul can read its weights where they lie.
  Matrices matrices_;
  Dims pair_shape_, pair_strides_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace ringlet::cpu
