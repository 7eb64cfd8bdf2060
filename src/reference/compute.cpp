// Finds a primitive's definition, and holds what the definitions share.
#include "reference/definitions.hpp"
#include "reference/reference.hpp"
#include "support/budget.hpp"

namespace ringlet::reference {

int64_t value_of(const ir::Extent& constant) {
  expect(constant.is_constant(), "an attribute is not a constant");
  return constant.offset();
}

Dims values_of(const ir::Extents& constants) {
  Dims values;
  values.reserve(constants.size());
  for (const ir::Extent& constant : constants) values.push_back(value_of(constant));
  return values;
}

void expect(bool holds, std::string_view what) {
  if (!holds) fail(ErrorKind::internal, "{}, and no check caught it", what);
}

Tensor broadcast(const Tensor& tensor, const Dims& shape) {
  expect(tensor.shape.size() <= shape.size(), "a broadcast lowers the rank");
  const size_t added = shape.size() - tensor.shape.size();
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t extent = tensor.shape[axis];
    expect(extent == 1 || extent == shape[added + axis], "shapes do not broadcast");
  }
  return tensor.broadcast_to(shape);
}

void next_position(Dims& position, DimsView shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++position[axis] < shape[axis]) return;
    position[axis] = 0;
  }
}

Dims offsets_of(DimsView shape, DimsView strides) {
  Budget::require_room(element_count(shape), sizeof(int64_t));
  Dims offsets(element_count(shape));
  Dims position(shape.size());
  for (int64_t& offset : offsets) {
    for (size_t axis = 0; axis < shape.size(); ++axis) offset += position[axis] * strides[axis];
    next_position(position, shape);
  }
  return offsets;
}

std::vector<Tensor> compute(const ir::Op& op, std::span<const Tensor> operands) {
  const auto define = [&]<class Primitive>(const Primitive& primitive) -> std::vector<Tensor> {
    if constexpr (requires { evaluate(primitive, operands); }) {
      return {evaluate(primitive, operands)};
    }
    fail(ErrorKind::internal, "the reference target cannot compute {}", Primitive::traits.name);
  };
  return std::visit(define, op);
}

}  // namespace ringlet::reference
