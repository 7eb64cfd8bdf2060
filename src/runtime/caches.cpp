#include "runtime/caches.hpp"

#include <algorithm>
#include <unordered_set>

#include "runtime/layout.hpp"

namespace ringlet::runtime {
namespace {

using ir::Value;
using ValueList = std::vector<const Value*>;
using Neighbours = std::unordered_map<const Value*, ValueList>;

// Along which a value can go on in the memory of another.
struct Flows {
  Neighbours next, previous;
  ValueList starts, ends;  // What an iteration or a run is given, and what it hands on.

  void add(const Value* from, const Value* to) {
    if (!from->type.is_plain() || !to->type.is_plain() || to->dtype() == DType::string) return;
    next[from].push_back(to);
    previous[to].push_back(from);
  }

  void add_boundary(const ir::Region& region, size_t end_count) {
    for (const Value* argument : region.arguments()) starts.push_back(argument);
    ends.insert(ends.end(), region.yield().operands().begin(),
                region.yield().operands().begin() + static_cast<int64_t>(end_count));
  }

  void add(const ir::Node& node) {
    const auto* slice = node.as<ir::Slice>();
    const auto is_one = [](const ir::Extent& step) { return step == 1; };
    const bool is_crop = slice != nullptr && std::ranges::all_of(slice->steps, is_one);
    if (node.is<ir::Concat>() || is_crop || is_respelling(node)) {
      add(node.operand(0), node.result());
    } else if (node.is<ir::If>()) {
      for (const auto& branch : node.regions()) {
        for (size_t i = 0; i < node.result_count(); ++i) {
          add(branch->yield().operand(i), node.result(i));
        }
      }
    } else if (node.is<ir::Loop>()) {
      const ir::Region& body = node.region();
      add_boundary(body, node.operands().size());
      for (size_t i = 0; i < node.operands().size(); ++i) {
        add(node.operand(i), body.argument(i));
        add(body.yield().operand(i), body.argument(i));
        add(body.argument(i), node.result(i));
      }
    }
  }
};

// Visits the seeds, and the neighbours of each value for which `enter` gives true.
void flood(ValueList pending, std::initializer_list<const Neighbours*> directions,
           const std::function<bool(const Value*)>& enter) {
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!enter(value)) continue;
    for (const Neighbours* neighbours : directions) {
      const auto found = neighbours->find(value);
      if (found == neighbours->end()) continue;
      pending.insert(pending.end(), found->second.begin(), found->second.end());
    }
  }
}

}  // namespace

Caches find_caches(const ir::Function& function) {
  Flows flows;
  flows.add_boundary(function, function.yield().operands().size());
  walk(function, [&](const ir::Node& node) { flows.add(node); });

  std::unordered_set<const Value*> given;
  flood(flows.starts, {&flows.next}, [&](auto* value) { return given.insert(value).second; });
  std::unordered_set<const Value*> handed_on;
  flood(flows.ends, {&flows.previous},
        [&](auto* value) { return given.contains(value) && handed_on.insert(value).second; });

  Caches caches;
  walk(function, [&](const ir::Node& node) {
    const auto* seed = node.as<ir::Concat>();
    if (seed == nullptr || node.operand(0)->shape()[seed->axis].is_constant()) return;
    flood({node.result()}, {&flows.next, &flows.previous}, [&](const Value* value) {
      const auto* concat = value->made_by<ir::Concat>();
      return handed_on.contains(value) && (concat == nullptr || concat->axis == seed->axis) &&
             caches.emplace(value, seed->axis).second;
    });
  });
  return caches;
}

}  // namespace ringlet::runtime
