// Permutations of axes, and how the axes on the two sides of a reshape correspond.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder/builder.hpp"

namespace ringlet::passes {

Dims identity_permutation(size_t rank);
Dims inverse(const Dims& permutation);

// Item i of the result is items[permutation[i]], as in a transpose.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Dims& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

// Whether this transpose of this shape moves only axes of extent 1, and so is a reshape.
bool keeps_order(const ir::Shape& shape, const Dims& permutation);

// The shape with leading 1s, as broadcasting sees it.
ir::Shape with_rank(const ir::Shape& shape, size_t rank);
ir::Value* with_rank(ir::Builder& builder, ir::Value* value, size_t rank);

// For weighing costs: the number of elements, if every symbol had this value. At least 1.
double typical_size(const ir::Shape& shape, int64_t guess);

// Whether broadcasting plainly repeats elements. An extent that may be 1 when run seldom is.
bool repeats(const ir::Shape& operand, const ir::Shape& result);

// Axes of a reshape's operand that hold the same elements as axes of its result.
struct AxisGroup {
  Dims from, to;
};

// The finest groups that can be proved, in order. Axes of extent 1 are in none.
std::vector<AxisGroup> match_axes(const ir::Shape& from, const ir::Shape& to);

// For an operand that broadcasts to `from`: the shape in which it supplies the same elements once
// `from` is reshaped as `to`. There is none if the reshape mixes its repeated axes with others.
std::optional<ir::Shape> shape_across_reshape(const ir::Value* operand, const ir::Shape& from,
                                              const ir::Shape& to);

}  // namespace ringlet::passes
