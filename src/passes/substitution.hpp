// Replaces symbols as a pass goes, so that any number of replacements costs one walk.
#pragma once

#include "ir/graph.hpp"

namespace ringlet::passes {

// Symbols that have lost their binders, and what they stand for.
class Substitution {
 public:
  void add(const ir::Extent& symbol, const ir::Extent& value);
  // Replaces those of `binds` that stand alone in `declared` with the extents of `actual`, and
  // takes them out of `binds`.
  void match(const ir::Shape& declared, const ir::Shape& actual, ir::Extents& binds);

  void apply(ir::Type& type);
  // Covers the arguments of the node's regions, but not the nodes in them.
  void apply(ir::Node& node);

  // Applies the replacements to each of the region's own nodes in turn, and then visits it. The
  // visitor may insert nodes before the one that it is given, and erase that node or earlier ones.
  // What follows a check that is now false is removed unseen, since its shapes need not fit.
  void visit(ir::Region& region, const std::function<void(ir::Node&)>& visitor);

 private:
  ir::Extent rewritten(const ir::Extent& extent);
  ir::Extent rewrite_term(const ir::Extent& term);
  ir::Extent rewrite_sum(const ir::Extent& sum);

  ir::ExtentMap<ir::Extent> replacements_;
  // A model's extents share most of their terms, and each is rewritten once.
  ir::ExtentMap<ir::Extent> rewritten_;
};

}  // namespace ringlet::passes
