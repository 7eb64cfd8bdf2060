#include "gpu/flows.hpp"

namespace ringlet::gpu {

Flows::Flows(const ir::Function& function) {
  walk(function, [&](const ir::Node& node) {
    node.regions().empty() ? add_computation(node) : add_control_flow(node);
  });
}

void Flows::add(ir::Value* from, ir::Value* to) {
  next_[from].push_back(to);
  previous_[to].push_back(from);
}

void Flows::add_computation(const ir::Node& node) {
  if (node.result_count() == 0) return;
  for (ir::Value* operand : node.operands()) add(operand, node.result());
  for (size_t i = 1; i < node.result_count(); ++i) {
    add(node.result(), node.result(i));
    add(node.result(i), node.result());
  }
}

void Flows::add_control_flow(const ir::Node& node) {
  for (size_t i = 0; i < node.result_count(); ++i) {
    const bool is_carried = i < node.operands().size();
    ir::Value* receiver = is_carried ? node.region().argument(i) : node.result(i);
    for (const auto& region : node.regions()) add(region->yield().operand(i), receiver);
    if (!is_carried) continue;
    add(node.operand(i), receiver);
    add(receiver, node.result(i));
    add(node.result(i), receiver);
  }
}

ValueSet Flows::flood(ir::Values pending, const Neighbours& neighbours, const MayEnter& may_enter) {
  ValueSet reached;
  while (!pending.empty()) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    if (!may_enter(value) || !reached.insert(value).second) continue;
    const auto found = neighbours.find(value);
    if (found == neighbours.end()) continue;
    pending.insert(pending.end(), found->second.begin(), found->second.end());
  }
  return reached;
}

ValueSet Flows::downstream(const ir::Values& seeds, const MayEnter& may_enter) const {
  return flood(seeds, next_, may_enter);
}

ValueSet Flows::upstream(const ir::Values& seeds, const MayEnter& may_enter) const {
  return flood(seeds, previous_, may_enter);
}

}  // namespace ringlet::gpu
