// Scalar loops that combine elements, for the cases that have no SIMD routine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ir/primitives.hpp"

namespace ringlet::cpu {

// Strides are in elements.
struct Combiner {
  // The total of `count` elements, which is the identity if there are none.
  void (*total)(const std::byte* x, int64_t count, int64_t stride, std::byte* out);
  // Running totals. `out` has the same stride, and may be `x`.
  void (*running)(const std::byte* x, int64_t count, int64_t stride, std::byte* out);
};

std::optional<Combiner> find_combiner(ir::Combine combine, DType dtype);

}  // namespace ringlet::cpu
