// Permutations of axes, and how the axes on the two sides of a reshape correspond.
#include "passes/layout/axes.hpp"

#include <algorithm>
#include <numeric>

namespace ringlet::passes {

using namespace ir;

namespace {

Dims long_axes(const Shape& shape) {
  Dims axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

// The shortest prefixes of both lists of axes that have equal products.
std::optional<AxisGroup> first_group(const Shape& from, DimsView from_axes, const Shape& to,
                                     DimsView to_axes) {
  AxisGroup group;
  Extent from_size = 1;
  for (const int64_t from_axis : from_axes) {
    group.from.push_back(from_axis);
    from_size = from_size * from[from_axis];
    group.to.clear();
    Extent to_size = 1;
    for (const int64_t to_axis : to_axes) {
      group.to.push_back(to_axis);
      to_size = to_size * to[to_axis];
      if (to_size == from_size) return group;
    }
  }
  return std::nullopt;
}

// Whether the elements lie in row-major order with no gaps, so that any reshape of them is free.
bool is_dense(const Value* value) {
  while (value->made_by<Reshape>() != nullptr) value = value->producer()->operand(0);
  return value->producer() == nullptr || !value->producer()->traits().has(Traits::view);
}

}  // namespace

Dims identity_permutation(size_t rank) {
  Dims permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Dims inverse(const Dims& permutation) {
  Dims result(permutation.size());
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    result[permutation[axis]] = static_cast<int64_t>(axis);
  }
  return result;
}

bool keeps_order(const Shape& shape, const Dims& permutation) {
  Dims moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

Shape with_rank(const Shape& shape, size_t rank) {
  Shape result(rank - shape.size(), 1);
  result.insert(result.end(), shape.begin(), shape.end());
  return result;
}

Value* with_rank(Builder& builder, Value* value, size_t rank) {
  if (value->shape().size() == rank) return value;
  return builder.add(Reshape{with_rank(value->shape(), rank)}, {value});
}

double typical_size(const Shape& shape, int64_t guess) {
  double size = 1;
  for (const Extent& extent : shape) {
    ExtentMap<Extent> guesses;
    for (const Extent& symbol : symbols_in(extent)) guesses.emplace(symbol, guess);
    size *= static_cast<double>(std::max<int64_t>(substitute(extent, guesses).offset(), 1));
  }
  return size;
}

bool repeats(const Shape& operand, const Shape& result) {
  const size_t added = result.size() - operand.size();
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if ((axis < added || operand[axis - added] == 1) && result[axis] != 1) return true;
  }
  return false;
}

std::vector<AxisGroup> match_axes(const Shape& from, const Shape& to) {
  const AxisGroup whole{long_axes(from), long_axes(to)};
  DimsView from_axes = whole.from;
  DimsView to_axes = whole.to;
  std::vector<AxisGroup> groups;
  while (!from_axes.empty() || !to_axes.empty()) {
    std::optional<AxisGroup> group = first_group(from, from_axes, to, to_axes);
    // If an earlier group is empty when run, the remaining axes need not have equal products.
    if (!group) return {whole};
    from_axes = from_axes.subspan(group->from.size());
    to_axes = to_axes.subspan(group->to.size());
    groups.push_back(std::move(*group));
  }
  return groups;
}

std::optional<Shape> shape_across_reshape(const Value* operand, const Shape& from,
                                          const Shape& to) {
  const Shape shape = with_rank(operand->shape(), from.size());
  const auto is_repeated = [&](int64_t axis) { return shape[axis] == 1; };
  const auto is_whole = [&](int64_t axis) { return shape[axis] == from[axis]; };

  Shape result(to.size(), 1);
  for (const AxisGroup& group : match_axes(from, to)) {
    if (std::ranges::all_of(group.from, is_repeated)) continue;
    if (group.from.size() == 1 && group.to.size() == 1) {
      result[group.to[0]] = shape[group.from[0]];
      continue;
    }
    if (!std::ranges::all_of(group.from, is_whole)) return std::nullopt;
    if (group.from.size() > 1 && !is_dense(operand)) return std::nullopt;
    for (const int64_t axis : group.to) result[axis] = to[axis];
  }
  return result;
}

}  // namespace ringlet::passes
