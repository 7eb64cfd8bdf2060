// The `if` half of control_flow.hpp.
#include <algorithm>

#include "ir/builder/boundary.hpp"
#include "ir/builder/containers.hpp"
#include "ir/builder/control_flow.hpp"

namespace ringlet::ir {
namespace {

Extent entry_condition(const Node& node, size_t branch) {
  const Extent& condition = node.as<If>()->condition;
  return branch == 0 ? condition : negate(condition);
}

Exprs merge_branches(Builder& builder, Node& node, const std::array<Exprs, 2>& values) {
  const Boundary boundary(node);
  Exprs results(values[0].size());
  std::array<Values, 2> yielded;
  for (size_t index = 0; index < results.size(); ++index) {
    if (!values[0][index]) continue;
    const Type& a = values[0][index].type();
    const Type& b = values[1][index].type();
    if (a.is_plain() && b.is_plain() && a.dtype != b.dtype) {
      fail(ErrorKind::invalid_model, "output {} is {} in one branch and {} in the other", index,
           a.dtype, b.dtype);
    }
    const Type type = boundary.outside(common_type(a, b));
    for (const size_t branch : {0, 1}) {
      const Builder::Scope scope(builder, node.region(branch));
      yielded[branch].push_back(widen(values[branch][index], type));
    }
    results[index] = {builder, node.add_result(bind_varying(type, node.binds))};
  }
  for (const size_t branch : {0, 1}) {
    const Builder::Scope scope(builder, node.region(branch));
    builder.insert(Yield{}, yielded[branch]);
  }
  return results;
}

// Runs the arms at the ends of the regions of an `if` that has no results yet.
Exprs complete_if(Builder& builder, Node& node, const std::array<Arm, 2>& arms) {
  std::array<Exprs, 2> values;
  std::array<std::optional<Failure>, 2> failures;
  for (const size_t branch : {0, 1}) {
    const Builder::Scope scope(builder, node.region(branch));
    builder.assume(entry_condition(node, branch));
    try {
      values[branch] = arms[branch]();
    } catch (const Failure& failure) {
      failures[branch] = failure;
    }
  }
  for (const size_t branch : {0, 1}) {
    const std::optional<Failure>& failure = failures[branch];
    if (!failure) continue;
    if (failures[1 - branch]) throw *failure;
    require_avoided(builder, entry_condition(node, 1 - branch), *failure);
    for (Node* inner : node.region(1 - branch).nodes()) inner->move_to(builder.region());
    node.erase();
    return values[1 - branch];
  }
  return merge_branches(builder, node, values);
}

// What a branch yields, before it was widened.
Value* narrow_value(Value* yielded) {
  const bool was_widened =
      yielded->made_by<Retype>() != nullptr && !has_rank(yielded->type) && yielded->name.empty();
  return was_widened ? yielded->producer()->operand(0) : yielded;
}

bool hides_a_rank(const Node& node, size_t result) {
  if (has_rank(node.result(result)->type)) return false;
  return std::ranges::any_of(node.regions(), [&](const auto& region) {
    const Value* value = narrow_value(region->yield().operand(result));
    if (has_rank(value->type)) return true;
    if (value->made_by<If>() == nullptr) return false;
    const Values inner = value->producer()->results();
    return hides_a_rank(*value->producer(), std::ranges::find(inner, value) - inner.begin());
  });
}

// Takes the yield off a branch, with the widening before it, and returns what it yielded.
Values reopen(Region& region) {
  const Values yielded = region.yield().operands();
  Values values;
  for (Value* value : yielded) values.push_back(narrow_value(value));
  region.yield().erase();
  // Each widening is nameless, was made for one result, and stands at the end.
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] != yielded[index]) yielded[index]->producer()->erase();
  }
  return values;
}

}  // namespace

Exprs build_if(Builder& builder, const Extent& condition, const Arm& then_arm,
               const Arm& else_arm) {
  if (const std::optional<bool> known = builder.decide(condition)) {
    return *known ? then_arm() : else_arm();
  }
  Node& node = builder.insert(If{condition});
  node.add_region();
  node.add_region();
  return complete_if(builder, node, {then_arm, else_arm});
}

Node* if_that_hides_a_rank(Builder& builder, const Exprs& values) {
  for (const Expr& value : values) {
    if (!value || has_rank(value.type()) || value.value()->made_by<If>() == nullptr) continue;
    Node& node = *value.value()->producer();
    if (&node.parent() != &builder.region() || node.next() != nullptr) continue;
    const Values results = node.results();
    if (hides_a_rank(node, std::ranges::find(results, value.value()) - results.begin())) {
      return &node;
    }
  }
  return nullptr;
}

Exprs extend_branches(Builder& builder, Node& node, const Exprs& values,
                      const std::function<Exprs(const Exprs&)>& rest) {
  const Values results = node.results();
  std::array<Arm, 2> arms;
  for (const size_t branch : {0, 1}) {
    const Values yielded = reopen(node.region(branch));
    Exprs inside = values;
    for (Expr& value : inside) {
      const auto result = std::ranges::find(results, value.value());
      if (result != results.end()) value = {builder, yielded[result - results.begin()]};
    }
    arms[branch] = [&rest, inside] { return rest(inside); };
  }
  while (node.result_count() > 0) node.erase_result(node.result_count() - 1);
  node.binds.clear();
  return complete_if(builder, node, arms);
}

}  // namespace ringlet::ir
