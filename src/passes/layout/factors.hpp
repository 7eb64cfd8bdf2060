// Follows axes through reshapes and transposes, as products of named factors.
//
// [8, 3*n] has the factors (a, b). Reshaping it as [24, n] splits b into c and d, and gives
// (a c, d). Any tensor that is described in these factors can then be viewed with an axis for each.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder/builder.hpp"

namespace ringlet::passes {

// A factor, and its extent in one tensor: there it may be 1, or only turn out to be when run.
struct Piece {
  int64_t factor;
  ir::Extent extent;
};

using Pieces = std::vector<Piece>;         // Outermost first. An axis of extent 1 may have none.
using FactoredAxes = std::vector<Pieces>;  // For each axis of a tensor.

class Factors {
 public:
  Piece add(const ir::Extent& extent);

  // The same elements in another shape, if that only merges and splits factors.
  std::optional<FactoredAxes> reshaped(const FactoredAxes& axes, const ir::Shape& shape);
  // The axes with the extents that their factors had at first, before any broadcasting.
  FactoredAxes unwidened(FactoredAxes axes) const;
  // The pieces in order, with every split so far. There are none if a tensor may repeat along an
  // axis that has been split.
  std::optional<Pieces> finest(const FactoredAxes& axes) const;

 private:
  struct Factor {
    ir::Extent extent;
    Pieces parts;  // Empty unless it has been split.
  };

  bool append_finest(const Piece& piece, Pieces& pieces) const;

  std::vector<Factor> factors_;
};

// The axes of a shape that broadcasts with a tensor that has `axes`. There are none if the shape
// has a long axis that no factor describes.
std::optional<FactoredAxes> axes_beside(const FactoredAxes& axes, const ir::Shape& shape);

// A view of the value, whose finest pieces these are, with an axis for each factor in `order`.
// Those that it lacks have extent 1, and it has no others.
ir::Value* arrange(ir::Builder& builder, ir::Value* value, const Pieces& pieces, const Dims& order);

}  // namespace ringlet::passes
