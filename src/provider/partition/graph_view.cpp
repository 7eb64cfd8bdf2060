#include "provider/partition/graph_view.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "provider/host/values.hpp"

namespace ringlet::provider {
namespace {

// Where a node is in a group.
std::optional<size_t> rank_in(const Group& group, std::optional<size_t> position) {
  if (!position) return {};
  const auto found = std::ranges::lower_bound(group, *position);
  if (found == group.end() || *found != *position) return {};
  return found - group.begin();
}

bool is_sequence(const OrtValueInfo& value) {
  return declared_type(value).kind == onnx::DeclaredType::Kind::sequence;
}

}  // namespace

GraphView::GraphView(const OrtGraph& graph, Replacements& replacements)
    : replacements_(replacements), is_main_(ask(ort().Graph_GetParentNode, &graph) == nullptr) {
  for (const OrtNode* node : nodes_in(graph)) {
    Entry entry{node, inputs_of(*node), outputs_of(*node)};
    for (const OrtValueInfo* capture : captures_of(*node)) entry.reads.push_back(capture);
    std::erase(entry.reads, nullptr);
    std::erase(entry.writes, nullptr);
    for (const OrtValueInfo* value : entry.reads) edges_[value].readers.push_back(size());
    for (const OrtValueInfo* value : entry.writes) edges_[value].writer = size();
    entries_.push_back(std::move(entry));
  }
  for (const OrtValueInfo* value : inputs_of(graph)) {
    edges_[value].is_argument = ask(ort().ValueInfo_IsRequiredGraphInput, value);
  }
  for (const OrtValueInfo* value : outputs_of(graph)) edges_[value].is_result = true;
}

void GraphView::decline(size_t position, std::string reason) {
  if (!is_declined(position)) entries_[position].reason = std::move(reason);
}

// The host marks a body's own value as constant if an outer constant has the same name.
bool GraphView::is_constant(const OrtValueInfo& value) const {
  const Edge& edge = edges_.at(&value);
  return !edge.writer && !edge.is_argument && ask(ort().ValueInfo_IsConstantInitializer, &value) &&
         !replacements_.contains(name_of(&value));
}

bool GraphView::is_only_control(const OrtValueInfo& value) const {
  return std::ranges::all_of(edges_.at(&value).readers, [&](size_t reader) {
    const std::string_view kind = operator_of(node(reader));
    if (kind != "If" && kind != "Loop") return false;
    Values controls = inputs_of(node(reader));
    controls.resize(2);
    return std::ranges::count(controls, &value) ==
           std::ranges::count(entries_[reader].reads, &value);
  });
}

bool GraphView::keeps(const Group& group, std::optional<size_t> position) const {
  return rank_in(group, position) && !is_declined(*position);
}

bool GraphView::is_read_outside(const Group& group, const Edge& edge) const {
  return !std::ranges::all_of(edge.readers, [&](size_t reader) { return keeps(group, reader); });
}

void GraphView::decline_stranded_containers(const Group& group) {
  // The host copies every element of a sequence that it hands in, so a loop would be quadratic.
  for (const size_t position : group) {
    for (const OrtValueInfo* value : entries_[position].reads) {
      if (!is_main_ && !keeps(group, edges_.at(value).writer) && is_sequence(*value)) {
        decline(position, "a sequence would be copied into a body");
      }
    }
  }
  for (const size_t position : std::views::reverse(group)) {
    for (const OrtValueInfo* value : entries_[position].writes) {
      const Edge& edge = edges_.at(value);
      const bool reaches_node = is_read_outside(group, edge) || (edge.is_result && !is_main_);
      if ((reaches_node || edge.is_result) && is_sequence(*value)) {
        decline(position, "ONNX Runtime cannot take a sequence from a plugin");
      } else if (reaches_node && declared_type(*value).is_optional) {
        decline(position, "ONNX Runtime's nodes cannot take an optional from a plugin");
      }
    }
  }
}

void GraphView::decline_host_values(const Group& group) {
  const std::string reason = "a value cannot be in device memory";
  for (const size_t position : group) {
    for (const OrtValueInfo* value : entries_[position].reads) {
      if (keeps(group, edges_.at(value).writer)) continue;
      // The host ignores a replacement unless it already lies in the memory of its readers.
      if (replacements_.contains(name_of(value)))
        decline(position, "the session replaces a weight");
      // A constant is compiled in, but the host may copy it to the device all the same.
      const onnx::DeclaredType type = declared_type(*value);
      const bool is_harmless = is_constant(*value) && type.dtype != DType::string;
      if (!is_harmless && !can_be_on_device(type)) decline(position, reason);
    }
  }
  for (const size_t position : std::views::reverse(group)) {
    for (const OrtValueInfo* value : entries_[position].writes) {
      const Edge& edge = edges_.at(value);
      const bool leaves = edge.is_result || is_read_outside(group, edge);
      if (leaves && !can_be_on_device(declared_type(*value))) decline(position, reason);
    }
  }
}

// Each node gets the earliest stage that it can. Even stages are the host's and odd ones Ringlet's.
// A node that follows from constants alone then moves to its first reader's, to be folded there.
std::vector<Group> GraphView::split(const Group& group) const {
  std::vector<size_t> stages(group.size());
  std::vector<bool> is_fixed(group.size(), true);
  for (size_t i = 0; i < group.size(); ++i) {
    for (const OrtValueInfo* value : entries_[group[i]].reads) {
      const std::optional<size_t> writer = rank_in(group, edges_.at(value).writer);
      if (writer) stages[i] = std::max(stages[i], stages[*writer]);
      if (writer ? !is_fixed[*writer] : !is_constant(*value)) is_fixed[i] = false;
    }
    if ((stages[i] % 2 == 0) != is_declined(group[i])) ++stages[i];
  }
  for (size_t i = group.size(); i-- > 0;) {
    if (!is_fixed[i] || is_declined(group[i])) continue;
    std::optional<size_t> first;
    for (const OrtValueInfo* value : entries_[group[i]].writes) {
      for (const size_t reader : edges_.at(value).readers) {
        const std::optional<size_t> rank = rank_in(group, reader);
        if (rank && (!first || stages[*rank] < *first)) first = stages[*rank];
      }
    }
    if (first) stages[i] = *first % 2 == 1 ? *first : *first - 1;
  }
  std::map<size_t, Group> by_stage;
  for (size_t i = 0; i < group.size(); ++i) {
    if (!is_declined(group[i])) by_stage[stages[i]].push_back(group[i]);
  }
  std::vector<Group> parts;
  for (auto& [stage, part] : by_stage) parts.push_back(std::move(part));
  return parts;
}

Values GraphView::reads_from_outside(const Group& group) const {
  Values values;
  std::unordered_set<const OrtValueInfo*> seen;
  for (const size_t position : group) {
    for (const OrtValueInfo* value : entries_[position].reads) {
      if (keeps(group, edges_.at(value).writer)) continue;
      if (seen.insert(value).second) values.push_back(value);
    }
  }
  return values;
}

Values GraphView::writes_to_outside(const Group& group) const {
  Values values;
  for (const size_t position : group) {
    for (const OrtValueInfo* value : entries_[position].writes) {
      const Edge& edge = edges_.at(value);
      if (edge.is_result || is_read_outside(group, edge)) values.push_back(value);
    }
  }
  return values;
}

}  // namespace ringlet::provider
