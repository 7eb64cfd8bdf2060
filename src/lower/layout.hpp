// Where a tensor's elements lie in its storage, as extents. Views are arithmetic on layouts.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace ringlet::lower {

struct Layout {
  ir::Extent offset;  // In elements, as the strides are.
  ir::Extents strides;

  static Layout dense(const ir::Shape& shape);
  // Dense from `axis` on. The axes before it count rows, which are `row_stride` elements apart.
  static Layout rows(const ir::Shape& shape, int32_t axis, const ir::Extent& row_stride);
  std::optional<ir::Extent> row_stride(const ir::Shape& shape, int32_t axis) const;  // If it is so.
  bool is_dense(const ir::Shape& shape) const;  // On every run.
};

// Whether this is a reshape that only spells one extent differently, and so moves no element.
bool is_respelling(const ir::Node& node);

// The layout of a view's result, given its operand's. A reshape may have none: it needs a copy.
std::optional<Layout> layout_of_view(const ir::Node& view, const Layout& operand);

}  // namespace ringlet::lower
