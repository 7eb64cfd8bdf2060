#include "lower/kv_caches.hpp"

#include <algorithm>

#include "ir/analysis/flows.hpp"
#include "lower/layout.hpp"

namespace ringlet::lower {
namespace {

// Whether the value that the flow leads to can stay in the memory of the one that it comes from.
bool can_keep_memory(const ir::Flow& flow) {
  const auto& [kind, from, to] = flow;
  if (!from->type.is_plain() || !to->type.is_plain() || to->dtype() == DType::string) return false;
  if (kind != ir::Flow::Kind::computed) return kind == ir::Flow::Kind::forwarded;
  const ir::Node& node = *to->producer();
  const auto* slice = node.as<ir::Slice>();
  const auto is_one = [](const ir::Extent& step) { return step == 1; };
  const bool is_crop = slice != nullptr && std::ranges::all_of(slice->steps, is_one);
  return from == node.operand(0) && (written_axis(node) || is_crop || is_respelling(node));
}

// The values on a path from what an iteration or a run is given to what it hands on.
ir::ValueSet find_state(const ir::Function& function, const ir::Flows& flows) {
  ir::Values starts = function.arguments();
  ir::Values ends = function.yield().operands();
  walk(function, [&](const ir::Node& node) {
    for (size_t i = 0; node.is<ir::Loop>() && i < node.operands().size(); ++i) {
      starts.push_back(node.region().argument(i));
      ends.push_back(node.region().yield().operand(i));
    }
  });
  const ir::ValueSet given = flows.downstream(starts);
  return flows.upstream(ends, [&](const ir::Value* value) { return given.contains(value); });
}

}  // namespace

std::optional<int32_t> written_axis(const ir::Node& node) {
  if (const auto* concat = node.as<ir::Concat>()) return static_cast<int32_t>(concat->axis);
  if (const auto* write = node.as<ir::WriteCache>()) return static_cast<int32_t>(write->axis);
  return {};
}

KvCaches find_kv_caches(const ir::Function& function) {
  const ir::Flows flows(function, can_keep_memory);
  const ir::ValueSet state = find_state(function, flows);
  KvCaches caches;
  walk(function, [&](const ir::Node& node) {
    const std::optional<int32_t> axis = written_axis(node);
    if (!axis || (node.is<ir::Concat>() && node.operand(0)->shape()[*axis].is_constant())) return;
    const auto grows_alike = [&](const ir::Value* value) {
      const ir::Node* producer = value->producer();
      return state.contains(value) && !caches.contains(value) &&
             (producer == nullptr || written_axis(*producer).value_or(*axis) == *axis);
    };
    // NOLINTNEXTLINE(*-pointer-iteration-order): they all get the same axis.
    for (const ir::Value* value : flows.connected({node.result()}, grows_alike)) {
      caches.emplace(value, *axis);
    }
    if (node.is<ir::WriteCache>()) caches.emplace(node.result(), *axis);
  });
  return caches;
}

}  // namespace ringlet::lower
