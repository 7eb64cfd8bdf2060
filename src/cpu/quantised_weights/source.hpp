// Recognises a matrix that is dequantised from constants, however the model spells that.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace ringlet::cpu {

// The transpose of a right-hand matrix, as the operands of a `dequantise` whose `columns` are the
// product's depth. A code that has a byte to itself may have fewer than 2^8 levels.
struct QuantisedSource {
  ir::Dequantise op;
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  std::vector<float> levels;

  // Equal results, from the very same codes.
  bool operator==(const QuantisedSource& other) const;
};

std::vector<float> floats_of(const Tensor& tensor);  // In row-major order.

std::optional<QuantisedSource> find_quantised_source(const ir::Value* matrix);

}  // namespace ringlet::cpu
