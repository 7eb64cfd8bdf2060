// What branches and loops share: the handling of values and failures that leave a region.
#pragma once

#include <unordered_set>

#include "ir/builder/control_flow.hpp"

namespace ringlet::ir {

// Says how types look from outside a node, where the symbols that its regions bind have no meaning.
class Boundary {
 public:
  explicit Boundary(const Node& node);
  Type outside(Type type) const;  // Extents that mention such symbols vary.

 private:
  std::unordered_set<Extent, ExtentHash> within_;
};

inline bool has_rank(const Type& type) { return type.rank != Type::Rank::unknown; }

// A value that a region can take or yield as `type`, which holds it.
Value* widen(const Expr& value, const Type& type);

// What a failure comes to in code that does not always run: a check that it is not reached.
void require_avoided(Builder& builder, const Extent& avoided, const Failure& failure);

}  // namespace ringlet::ir
