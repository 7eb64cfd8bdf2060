// What branches and loops share: the handling of values and failures that leave a region.
#pragma once

#include <unordered_set>

#include "onnx/importer.hpp"

namespace ringlet::onnx {

// Says how types look from outside a node, where the symbols that its regions bind have no meaning.
class Boundary {
 public:
  explicit Boundary(const ir::Node& node);
  ir::Type outside(ir::Type type) const;  // Extents that mention such symbols vary.

 private:
  std::unordered_set<Extent, ir::ExtentHash> within_;
};

inline bool has_rank(const ir::Type& type) { return type.rank != ir::Type::Rank::unknown; }

// A value that a region can take or yield as `type`, which holds it.
ir::Value* widen(const Expr& value, const ir::Type& type);

// What a failure comes to in code that does not always run: a check that it is not reached.
void require_avoided(ir::Builder& builder, const Extent& avoided, const Failure& failure);

}  // namespace ringlet::onnx
