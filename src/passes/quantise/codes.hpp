// Reads and writes the maps, not yet fused, that turn a tensor into 8-bit codes and back with one
// scale and one zero point.
#pragma once

#include <optional>

#include "ir/builder/expr.hpp"

namespace ringlet::passes {

// A code stands for (code - zero) * scale, and the scale is positive and normal.
struct Quantisation {
  DType dtype = DType::u8;
  double zero = 0;
  double scale = 1;

  bool operator==(const Quantisation&) const = default;

  ir::Expr quantise(const ir::Expr& x) const;
  ir::Expr dequantise(const ir::Expr& codes) const;
};

struct Conversion {
  ir::Value* from;
  Quantisation by;
};

std::optional<Conversion> match_quantise(const ir::Value* codes);
std::optional<Conversion> match_dequantise(const ir::Value* x);

}  // namespace ringlet::passes
