#include "lower/layout.hpp"

namespace ringlet::lower {
namespace {

using ir::Extent;
using ir::Shape;

// Matches runs of old axes with runs of new ones, from the innermost. Each old run must be
// contiguous within itself, but there may be gaps between runs.
std::optional<Layout> reshape(const Layout& layout, const Shape& from, const Shape& to) {
  if (layout.is_dense(from)) return Layout{layout.offset, Layout::dense(to).strides};
  Layout result{layout.offset, ir::Extents(to.size(), 0)};
  auto old_axis = std::ssize(from);
  Extent available = 1;  // Elements in the current run of old axes.
  Extent taken = 1;      // Those that new axes have covered.
  Extent step;           // Between its elements.
  for (auto axis = std::ssize(to) - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    if (taken == available) taken = available = 1;
    while (!exact_quotient(available, taken * to[axis])) {
      if (--old_axis < 0) return {};
      if (from[old_axis] == 1) continue;
      if (available == 1) step = layout.strides[old_axis];
      if (layout.strides[old_axis] != step * available) return {};
      available = available * from[old_axis];
    }
    result.strides[axis] = step * taken;
    taken = taken * to[axis];
  }
  // The sizes are equal when run, so whatever is left of the old axes has one element.
  return result;
}

Layout broadcast(const Layout& layout, const Shape& from, const Shape& to) {
  Layout result{layout.offset, ir::Extents(to.size() - from.size(), 0)};
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Extent& stride = layout.strides[axis];
    const bool is_kept = from[axis] == to[result.strides.size()];
    result.strides.push_back(is_kept ? stride : select(equal(from[axis], 1), 0, stride));
  }
  return result;
}

Layout slice(Layout layout, const ir::Slice& op) {
  for (size_t axis = 0; axis < op.shape.size(); ++axis) {
    layout.offset = layout.offset + op.starts[axis] * layout.strides[axis];
    // A step as large as INT64_MAX takes one element, and must not reach a kernel's arithmetic.
    const bool is_small = op.steps[axis].range().high <= ir::longest_axis &&
                          op.steps[axis].range().low >= -ir::longest_axis;
    const Extent step =
        is_small ? op.steps[axis] : select(less(1, op.shape[axis]), op.steps[axis], 1);
    layout.strides[axis] = layout.strides[axis] * step;
  }
  return layout;
}

Layout transpose(const Layout& layout, const ir::Transpose& op) {
  Layout result{layout.offset, {}};
  for (const int64_t axis : op.permutation) result.strides.push_back(layout.strides[axis]);
  return result;
}

}  // namespace

Layout Layout::dense(const Shape& shape) {
  Layout layout{0, ir::Extents(shape.size(), 1)};
  for (size_t axis = shape.size(); axis > 1; --axis) {
    layout.strides[axis - 2] = layout.strides[axis - 1] * shape[axis - 1];
  }
  return layout;
}

Layout Layout::rows(const Shape& shape, int32_t axis, const Extent& row_stride) {
  Layout layout = dense(shape);
  for (Extent stride = row_stride; axis-- > 0; stride = stride * shape[axis]) {
    layout.strides[axis] = stride;
  }
  return layout;
}

std::optional<Extent> Layout::row_stride(const Shape& shape, int32_t axis) const {
  int32_t outer = axis;
  while (outer > 0 && shape[outer - 1] == 1) --outer;
  Extent found = outer > 0 ? strides[outer - 1] : product(std::span(shape).subspan(axis));
  const Layout expected = rows(shape, axis, found);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && strides[i] != expected.strides[i]) return {};
  }
  return found;
}

bool Layout::is_dense(const Shape& shape) const {
  Extent expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return product(shape) == 0;
    if (axis > 0) expected = expected * shape[axis];
  }
  return true;
}

bool is_respelling(const ir::Node& node) {
  if (!node.is<ir::Reshape>() || node.operand(0)->rank() != node.result()->rank()) return false;
  int differences = 0;
  for (int axis = 0; axis < node.result()->rank(); ++axis) {
    if (node.operand(0)->shape()[axis] != node.result()->shape()[axis]) ++differences;
  }
  return differences <= 1;
}

std::optional<Layout> layout_of_view(const ir::Node& view, const Layout& operand) {
  const Shape& from = view.operand(0)->shape();
  const Shape& to = view.result()->shape();
  if (const auto* op = view.as<ir::Slice>()) return slice(operand, *op);
  if (const auto* op = view.as<ir::Transpose>()) return transpose(operand, *op);
  if (is_respelling(view) && !operand.is_dense(from)) return operand;
  return view.is<ir::Broadcast>() ? broadcast(operand, from, to) : reshape(operand, from, to);
}

}  // namespace ringlet::lower
