// Replaces symbols as a pass goes, so that any number of replacements costs one walk.
#include "passes/substitution.hpp"

#include <algorithm>

#include "ir/builder/builder.hpp"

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
  if (rewritten_.contains(symbol)) rewritten_ = ExtentMap<Extent>();
}

Extent Substitution::rewritten(const Extent& extent) {
  if (extent.is_constant()) return extent;
  if (const auto known = rewritten_.find(extent); known != rewritten_.end()) return known->second;
  Extent result = extent.term() != nullptr ? rewrite_term(extent) : rewrite_sum(extent);
  return rewritten_.emplace(extent, std::move(result)).first->second;
}

Extent Substitution::rewrite_term(const Extent& term) {
  if (const auto found = replacements_.find(term); found != replacements_.end()) {
    return found->second;
  }
  Extents arguments = term.term()->arguments;
  for (Extent& argument : arguments) argument = rewritten(argument);
  return arguments == term.term()->arguments ? term : make_term(term.term()->kind, arguments);
}

Extent Substitution::rewrite_sum(const Extent& sum) {
  const auto is_kept = [this](const std::shared_ptr<const Term>& factor) {
    return rewritten(extent_of(factor)).term() == factor.get();
  };
  const auto is_all_kept = [&](const Monomial& monomial) {
    return std::ranges::all_of(monomial.factors, is_kept);
  };
  if (std::ranges::all_of(sum.monomials(), is_all_kept)) return sum;

  Extent total = sum.offset();
  for (const Monomial& monomial : sum.monomials()) {
    Extent part = monomial.coefficient;
    for (const auto& factor : monomial.factors) part = part * rewritten(extent_of(factor));
    total = total + part;
  }
  return total;
}

void Substitution::match(const Shape& declared, const Shape& actual, Extents& binds) {
  for (size_t axis = 0; axis < std::min(declared.size(), actual.size()); ++axis) {
    if (std::erase(binds, declared[axis]) > 0) add(declared[axis], actual[axis]);
  }
}

void Substitution::apply(Type& type) {
  if (replacements_.empty()) return;
  for (Extent& extent : type.shape) extent = rewritten(extent);
}

void Substitution::apply(Node& node) {
  if (replacements_.empty()) return;
  for_each_extent(node, [&](Extent& extent) { extent = rewritten(extent); });
  for (const auto& region : node.regions()) {
    for (Value* argument : region->arguments()) apply(argument->type);
  }
}

void Substitution::visit(Region& region, const std::function<void(Node&)>& visitor) {
  for (Node* node : region.nodes()) {
    apply(*node);
    const auto* check = node->as<Check>();
    if (check != nullptr && check->condition == 0) return remove_all_after(*node);
    visitor(*node);
  }
}

}  // namespace ringlet::passes
