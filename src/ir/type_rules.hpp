// The result types of each primitive.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "support/error.hpp"

namespace ringlet::ir {

// Ranks or extents that cannot fit. In a branch or a body, which may never run, the importer turns
// this into a failing check. Any other error refuses the model.
class ShapeError : public Error {
 public:
  explicit ShapeError(std::string message) : Error(ErrorKind::invalid_model, std::move(message)) {}
};

template <class... Args>
[[noreturn]] void fail_shape(fmt::format_string<Args...> format, Args&&... args) {
  throw ShapeError(fmt::format(format, std::forward<Args>(args)...));
}

// The types that follow from a node's attributes, operands and bound symbols, for a primitive that
// does not declare its own. Throws if those do not fit together.
std::vector<Type> infer_types(const Node& node);

// False if the extents are different constants.
bool may_be_equal(const Extent& a, const Extent& b);

// The shape that both broadcast to, assuming that they do.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace ringlet::ir
