// Reads a map that has not been fused yet as the one operation that it is, for matching patterns.
#pragma once

#include <array>
#include <optional>

#include "ir/graph.hpp"

namespace ringlet::passes {

// One of the two is set.
struct Argument {
  ir::Value* value = nullptr;
  std::optional<double> number;
};

using Arguments = std::array<Argument, 2>;

// The arguments, if the value is made by an f32 map that does just `op`, which takes one or two.
// A number comes second if `op` is add or mul.
std::optional<Arguments> match(const ir::Value* value, ir::ScalarOp op);

// `value` times `factor`.
struct Scaled {
  ir::Value* value;
  double factor;
};

// Matches multiplication or division by a number, without broadcasting.
std::optional<Scaled> match_scale(const ir::Value* value);

// The f16 or bf16 operand, if the value is just its cast to f32, and otherwise null.
ir::Value* match_widening(const ir::Value* value);

}  // namespace ringlet::passes
