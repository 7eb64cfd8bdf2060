// Exact products of 8-bit codes that have zero points.
//
// The codes are multiplied as they are, and the zero points correct the i32 result:
//
//   sum((a - za) * (b - zb)) = sum(a * b) - za * (sum(b) - count * zb) - zb * sum(a)
#pragma once

#include "ir/builder/expr.hpp"

namespace ringlet::ir {

constexpr bool is_code_type(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

struct Quantised {
  Expr codes;       // u8 or i8.
  Expr zero_point;  // Of the same type. May be absent.
};

// As matmul(). A zero point broadcasts with its codes, and has extent 1 on the summed axis.
Expr integer_matmul(const Quantised& a, const Quantised& b);

// As the Conv primitive, whose padding ends with `after` on each spatial axis. The zero point of
// `x` is a scalar, and that of the weights is a scalar or a vector with an element for each filter.
Expr integer_conv(Conv conv, const Extents& after, const Quantised& x, const Quantised& weights);

}  // namespace ringlet::ir
