#include "ir/analysis/flows.hpp"

namespace ringlet::ir {

Flows::Flows(const Function& function, Follows follows) : follows_(std::move(follows)) {
  walk(function, [&](const Node& node) {
    node.regions().empty() ? add_computation(node) : add_boundaries(node);
  });
}

void Flows::add(Flow::Kind kind, Value* from, Value* to) {
  if (follows_ && !follows_({kind, from, to})) return;
  next_[from].push_back(to);
  previous_[to].push_back(from);
}

void Flows::add_computation(const Node& node) {
  if (node.result_count() == 0) return;
  for (Value* operand : node.operands()) add(Flow::Kind::computed, operand, node.result());
  for (size_t i = 1; i < node.result_count(); ++i) {
    add(Flow::Kind::tied, node.result(), node.result(i));
    add(Flow::Kind::tied, node.result(i), node.result());
  }
}

void Flows::add_boundaries(const Node& node) {
  using enum Flow::Kind;
  const size_t carried_count = node.operands().size();
  for (size_t i = 0; i < carried_count; ++i) {
    Value* carried = node.region().argument(i);
    add(forwarded, node.operand(i), carried);
    add(forwarded, node.region().yield().operand(i), carried);
    add(forwarded, carried, node.result(i));
    add(tied, node.result(i), carried);
  }
  for (size_t i = carried_count; i < node.result_count(); ++i) {
    for (const auto& region : node.regions()) {
      add(node.is<Loop>() ? stacked : forwarded, region->yield().operand(i), node.result(i));
    }
  }
}

ValueSet Flows::flood(Values pending, std::initializer_list<const Neighbours*> directions,
                      const MayEnter& may_enter) {
  ValueSet reached;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if ((may_enter && !may_enter(value)) || !reached.insert(value).second) continue;
    for (const Neighbours* neighbours : directions) {
      const auto found = neighbours->find(value);
      if (found == neighbours->end()) continue;
      pending.insert(pending.end(), found->second.begin(), found->second.end());
    }
  }
  return reached;
}

ValueSet Flows::downstream(const Values& seeds, const MayEnter& may_enter) const {
  return flood(seeds, {&next_}, may_enter);
}

ValueSet Flows::upstream(const Values& seeds, const MayEnter& may_enter) const {
  return flood(seeds, {&previous_}, may_enter);
}

ValueSet Flows::connected(const Values& seeds, const MayEnter& may_enter) const {
  return flood(seeds, {&next_, &previous_}, may_enter);
}

}  // namespace ringlet::ir
