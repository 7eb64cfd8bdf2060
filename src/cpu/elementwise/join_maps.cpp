// Joins a map in a loop with the maps that it reads, where their results are needed elsewhere too.
// So an LSTM's gates, state and output are one pass over its elements.
//
//   %c = map sigmoid(%f) * %c0 + ...          %c, %h = fusion kind="maps" {
//   %h = map sigmoid(%o) * tanh(%c)     =>      %a = map sigmoid(%f) * %c0 + ...
//   yield %c, %h                                yield %a, map sigmoid(%o) * tanh(%a)
//                                             }
//
// Outside loops maps stay apart, as each can then write over its operand, which keeps the peak of
// memory lower.
#include "cpu/elementwise/join_maps.hpp"

#include <algorithm>
#include <unordered_map>

#include "cpu/fusions.hpp"
#include "cpu/loops/lane_loops.hpp"

namespace ringlet::cpu {
namespace {

// A block of each result, and of the operands, should stay in L1.
constexpr size_t max_joined_maps = 4;

// A concat would rather have its operand computed into its own columns.
bool is_joinable(const ir::Node& node) {
  const auto is_string = [](const ir::Value* value) { return value->dtype() == DType::string; };
  const auto is_concat = [](const ir::Use& use) { return use.node->is<ir::Concat>(); };
  return node.is<ir::Map>() && !is_string(node.result()) &&
         std::ranges::none_of(node.operands(), is_string) &&
         std::ranges::none_of(node.result()->uses(), is_concat);
}

// A group is computed where its last map is. So it may grow only until another node reads it.
std::vector<std::vector<ir::Node*>> groups_in(ir::Region& region) {
  std::vector<std::vector<ir::Node*>> groups;
  std::unordered_map<const ir::Value*, size_t> open;
  const auto close = [&](const ir::Node& reader) {
    for (const ir::Value* operand : reader.operands()) {
      const auto found = open.find(operand);
      if (found == open.end()) continue;
      for (const ir::Node* member : groups[found->second]) open.erase(member->result());
    }
  };
  for (ir::Node& node : region) {
    const auto can_take = [&](const ir::Value* operand) {
      return open.contains(operand) && operand->shape() == node.result()->shape() &&
             groups[open.at(operand)].size() < max_joined_maps;
    };
    const bool joins = is_joinable(node);
    const auto read =
        joins ? std::ranges::find_if(node.operands(), can_take) : node.operands().end();
    const size_t group = read != node.operands().end() ? open.at(*read) : groups.size();
    close(node);
    for (const auto& inner : node.regions()) walk(std::as_const(*inner), close);
    if (!joins) continue;
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&node);
    for (const ir::Node* member : groups[group]) open.emplace(member->result(), group);
  }
  return groups;
}

void join_maps_in(ir::Region& region, bool is_in_loop) {
  for (const ir::Node& node : region) {
    if (node.is<ir::Fusion>() && node.as<ir::Fusion>()->kind != lanes_kind) continue;
    for (const auto& inner : node.regions())
      join_maps_in(*inner, is_in_loop || node.is<ir::Loop>());
  }
  if (!is_in_loop) return;
  for (const std::vector<ir::Node*>& group : groups_in(region)) {
    if (group.size() > 1) fuse_nodes(group, maps_kind, group.size());
  }
}

}  // namespace

void join_maps(ir::Function& function) { join_maps_in(function, false); }

}  // namespace ringlet::cpu
