// Rewrites the float arithmetic on the way to a shape as scalar formulas from integers to integers.
//
//   %scales = map div(cast<f32>(%new), cast<f32>(%old))   : f32[2]
//   %height = map cast<i64>(floor(%scales[0] * %h))       : i64[]
//                         =>
//   %height = map cast<i64>(floor(cast<f32>(%new[0]) / cast<f32>(%old[0]) * %h))
//
// Tensors of floats live on the device, so the host would otherwise wait for this shape.
#include <algorithm>
#include <map>
#include <numeric>

#include "gpu/passes/gpu_passes.hpp"
#include "ir/analysis/flows.hpp"
#include "ir/builder/expr.hpp"
#include "passes/fusion/formula_writer.hpp"
#include "passes/passes.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

constexpr int max_visits = 512;  // Of elements, for one formula. Sharing can make them very many.

std::optional<Dims> fixed(const Extents& extents) {
  Dims values;
  for (const Extent& extent : extents) {
    if (!extent.is_constant()) return {};
    values.push_back(extent.offset());
  }
  return values;
}

// Of a tensor that is small, but not empty.
std::optional<Dims> small_shape(const Value* value) {
  const std::optional<int64_t> size = product(value->shape()).constant();
  if (!value->type.is_plain() || !size || *size == 0 || *size > max_tracked_elements) return {};
  return fixed(value->shape());
}

Dims position_of(int64_t index, const Dims& shape) {
  Dims position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = index % shape[axis];
  }
  return position;
}

int64_t offset_of(const Dims& position, const Dims& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

// Writes the formula for one element. The integers that it comes from are its operands.
class ElementTracer {
 public:
  explicit ElementTracer(Builder& builder) : builder_(builder) {}

  // Null if the element comes from more than that.
  Value* trace(const Node& map, const Dims& position) {
    const MaybeInstruction result = apply(map, position);
    if (!result || !writer_.fits()) return nullptr;
    return builder_.insert(Map{writer_.ending_at(*result), {}}, writer_.operands()).result();
  }

 private:
  using MaybeInstruction = std::optional<int32_t>;

  MaybeInstruction element(Value* value, const Dims& position) {
    const Node* node = value->producer();
    if (++visits_ > max_visits) return {};
    if (!is_float(value->dtype())) return integer(value, position);
    if (node == nullptr) return {};
    if (const auto* constant = node->as<Const>()) return number(constant->value, position);
    if (node->is<Map>()) return apply(*node, position);
    if (const auto* op = node->as<Concat>()) return part(*node, op->axis, position);
    if (const auto* op = node->as<Reduce>()) return total(node->operand(0), *op, position);
    return node->traits().has(Traits::view) ? viewed(*node, position) : MaybeInstruction();
  }

  MaybeInstruction broadcast(Value* value, const Dims& position) {
    const std::optional<Dims> shape = small_shape(value);
    if (!shape) return {};
    Dims own(position.end() - std::ssize(*shape), position.end());
    for (size_t axis = 0; axis < own.size(); ++axis) own[axis] %= (*shape)[axis];
    return element(value, own);
  }

  MaybeInstruction integer(Value* value, const Dims& position) {
    Value*& scalar = scalars_[{value, position}];
    if (scalar == nullptr) {
      const Extents ones(position.size(), 1);
      Value* one = builder_.add(Slice{shape_of(position), ones, ones}, {value});
      scalar = builder_.add(Reshape{}, {one});
    }
    return writer_.read(scalar);
  }

  MaybeInstruction number(const Tensor& tensor, const Dims& position) {
    const Dims ones(position.size(), 1);
    Formula formula;
    formula.constant_element(tensor.dtype, tensor.sliced(position, ones, ones).dense().data);
    return writer_.splice(formula, {});
  }

  MaybeInstruction apply(const Node& map, const Dims& position) {
    std::vector<int32_t> operands;
    for (Value* operand : map.operands()) {
      const MaybeInstruction step = broadcast(operand, position);
      if (!step) return {};
      operands.push_back(*step);
    }
    return writer_.splice(map.as<Map>()->formula, operands);
  }

  MaybeInstruction part(const Node& concat, int64_t axis, Dims position) {
    for (Value* operand : concat.operands()) {
      const std::optional<int64_t> length = operand->shape()[axis].constant();
      if (!length) return {};
      if (position[axis] < *length) return broadcast(operand, position);
      position[axis] -= *length;
    }
    return {};
  }

  // Only those that no order of the elements can change.
  MaybeInstruction total(Value* value, const Reduce& op, const Dims& position) {
    const std::optional<Dims> shape = small_shape(value);
    if (!shape || (op.combine != Combine::min && op.combine != Combine::max)) return {};
    Formula both;
    both.append({op.combine == Combine::min ? ScalarOp::min : ScalarOp::max,
                 value->dtype(),
                 {both.operand(0, value->dtype()), both.operand(1, value->dtype())}});
    MaybeInstruction result;
    for (int64_t index = 0; index < element_count(*shape); ++index) {
      const Dims from = position_of(index, *shape);
      Dims to = from;
      for (const int64_t axis : op.axes) to[axis] = 0;
      if (to != position) continue;
      const MaybeInstruction next = element(value, from);
      if (!next) return {};
      result = result ? writer_.splice(both, std::array{*result, *next}) : next;
    }
    return result;
  }

  MaybeInstruction viewed(const Node& view, const Dims& position) {
    Value* source = view.operand(0);
    const std::optional<Dims> from = small_shape(source);
    const std::optional<Dims> to = small_shape(view.result());
    if (!from || !to) return {};
    Dims own = position;
    if (view.is<Reshape>()) {
      if (element_count(*from) != element_count(*to)) return {};  // A check fails before this.
      own = position_of(offset_of(position, dense_strides(*to)), *from);
    } else if (const auto* transpose = view.as<Transpose>()) {
      for (size_t i = 0; i < own.size(); ++i) own[transpose->permutation[i]] = position[i];
    } else if (const auto* slice = view.as<Slice>()) {
      const std::optional<Dims> starts = fixed(slice->starts);
      const std::optional<Dims> steps = fixed(slice->steps);
      if (!starts || !steps) return {};
      for (size_t i = 0; i < own.size(); ++i) own[i] = (*starts)[i] + position[i] * (*steps)[i];
      if (std::ranges::any_of(own, [](int64_t index) { return index < 0; })) return {};
    }
    return broadcast(source, own);
  }

  Builder& builder_;
  passes::FormulaWriter writer_;
  std::map<std::pair<const Value*, Dims>, Value*> scalars_;
  int visits_ = 0;
};

void scalarise(Node& map) {
  const std::optional<Dims> shape = small_shape(map.result());
  if (!shape) return;
  Builder builder(map);
  Exprs elements;
  for (int64_t index = 0; index < element_count(*shape); ++index) {
    Value* element = ElementTracer(builder).trace(map, position_of(index, *shape));
    if (element == nullptr) return;
    elements.push_back(reshape({builder, element}, {1}));
  }
  map.result()->replace_uses_with(reshape(concat(elements, 0), map.result()->shape()).value());
}

}  // namespace

void scalarise_shapes(ir::Function& function) {
  Values read;
  walk(function, [&](Node& node) {
    if (node.is<ToHost>()) read.push_back(node.operand(0));
  });
  if (read.empty()) return;
  const ValueSet needed = Flows(function).upstream(read);

  std::vector<Node*> maps;
  const auto has_floats = [](const Value* value) { return is_float(value->dtype()); };
  walk(function, [&](Node& node) {
    if (node.is<Map>() && needed.contains(node.result()) && !has_floats(node.result()) &&
        std::ranges::any_of(node.operands(), has_floats)) {
      maps.push_back(&node);
    }
  });
  for (Node* map : maps) scalarise(*map);
  if (!maps.empty()) passes::remove_dead_code(function);
}

}  // namespace ringlet::gpu
