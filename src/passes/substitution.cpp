// Replaces symbols as a pass goes, so that any number of replacements costs one walk.
#include "passes/substitution.hpp"

#include <algorithm>

#include "ir/builder.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// A value of much the same type, for code that never runs. It depends on no value and no symbol.
Value* stand_in_for(Builder& builder, const Value* value) {
  Type type = value->type;
  for (Extent& extent : type.shape) {
    if (!extent.is_constant()) extent = Extent::varying();
  }
  Extents binds;
  if (type.is_plain()) type = bind_varying(std::move(type), binds);
  Value* zero = builder.add(Const{Tensor::zeros(DType::f32, {})});
  Value* anything = builder.insert(Retype{}, {zero}).add_result(Type::any());
  return builder.insert(Retype{}, {anything}, std::move(binds)).add_result(std::move(type));
}

void remove_all_after(Node& check) {
  Node& yield = check.parent().yield();
  std::vector<Node*> unreachable;
  for (Node* node = check.next(); node != &yield; node = node->next()) unreachable.push_back(node);

  Builder builder(yield);
  builder.origins = check.origins;
  for (size_t index = 0; index < yield.operands().size(); ++index) {
    yield.set_operand(index, stand_in_for(builder, yield.operand(index)));
  }
  yield.op = Yield{};
  std::for_each(unreachable.rbegin(), unreachable.rend(), [](Node* node) { node->erase(); });
}

}  // namespace

void Substitution::add(const Extent& symbol, const Extent& value) {
  replacements_.insert_or_assign(symbol, value);
}

void Substitution::match(const Shape& declared, const Shape& actual, Extents& binds) {
  for (size_t axis = 0; axis < std::min(declared.size(), actual.size()); ++axis) {
    if (std::erase(binds, declared[axis]) > 0) add(declared[axis], actual[axis]);
  }
}

void Substitution::apply(Type& type) const {
  if (replacements_.empty()) return;
  for (Extent& extent : type.shape) extent = substitute(extent, replacements_);
}

void Substitution::apply(Node& node) const {
  if (replacements_.empty()) return;
  for_each_extent(node, [&](Extent& extent) {
    if (!extent.is_constant()) extent = substitute(extent, replacements_);
  });
  for (const auto& region : node.regions()) {
    for (Value* argument : region->arguments()) apply(argument->type);
  }
}

void Substitution::visit(Region& region, const std::function<void(Node&)>& visitor) const {
  for (Node* node : region.nodes()) {
    apply(*node);
    const auto* check = node->as<Check>();
    if (check != nullptr && check->condition == 0) return remove_all_after(*node);
    visitor(*node);
  }
}

}  // namespace ringlet::passes
