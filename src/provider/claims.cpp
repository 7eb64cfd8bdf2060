#include "provider/claims.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "gpu/device_error.hpp"
#include "provider/context.hpp"
#include "provider/values.hpp"

namespace ringlet::provider {
namespace {

// Entering a fused node costs about as much as two of the host's lightest nodes, and cuts the
// host's own fusions in two.
constexpr size_t least_light_nodes = 3;
// An operator with one of these in its name is worth claiming alone.
constexpr std::array<std::string_view, 8> heavy_words{"Conv", "MatMul", "Gemm", "Einsum",
                                                      "LSTM", "GRU",    "RNN",  "Attention"};
// Each refusal may cost an import of the whole group. After this many, a group is declined whole.
constexpr int most_refusals = 16;

bool is_heavy(const OrtNode& node) {
  return !bodies_of(node).empty() || std::ranges::any_of(heavy_words, [&](std::string_view word) {
    return operator_of(node).find(word) != std::string_view::npos;
  });
}

class Claimer {
 public:
  Claimer(Outline& outline, GraphReader& reader, const Settings& settings)
      : outline_(outline), reader_(reader), settings_(settings) {}

  // A group that loses a node is split, and its parts are tried afresh.
  void claim_among(Group all, std::vector<Claim>& claims) {
    const auto is_declined = [&](size_t position) { return outline_.is_declined(position); };
    std::vector<Group> pending{std::move(all)};
    while (!pending.empty()) {
      const Group group = std::move(pending.back());
      pending.pop_back();
      outline_.decline_stranded_containers(group);
      if (std::ranges::none_of(group, is_declined)) {
        if (std::optional<Claim> claim = attempt(group)) claims.push_back(*std::move(claim));
      }
      if (std::ranges::none_of(group, is_declined)) continue;
      for (Group& part : outline_.split(group)) pending.push_back(std::move(part));
    }
  }

 private:
  // If it fails, it declines at least one node.
  std::optional<Claim> attempt(const Group& group) {
    if (outline_.writes_to_outside(group).empty()) {
      decline_all(group, "nothing reads the result");
    } else if (!is_worth_claiming(group)) {
      decline_all(group, "too little work between declined nodes");
    } else {
      try {
        return compile(group);
      } catch (const gpu::DeviceError&) {
        throw;  // Declining would move the work to the CPU.
      } catch (const std::exception& error) {
        blame(group, error.what());
      }
    }
    return {};
  }

  bool is_worth_claiming(const Group& group) const {
    return group.size() >= least_light_nodes ||
           (outline_.is_main() && group.size() == outline_.size()) ||
           std::ranges::any_of(group, [&](size_t i) { return is_heavy(outline_.node(i)); });
  }

  void decline_all(const Group& group, const std::string& reason) {
    for (const size_t position : group) outline_.decline(position, reason);
  }

  // An error's last line names the outermost node that it arose in.
  void blame(const Group& group, std::string_view message) {
    const std::string reason = "cannot compile: " + first_line(message);
    const auto culprit = std::ranges::find_if(group, [&](size_t position) {
      return message.ends_with(" " + title_of(outline_.node(position)));
    });
    if (culprit == group.end() || ++refusals_ > most_refusals) return decline_all(group, reason);
    outline_.decline(*culprit, reason);
  }

  bool is_session_input(const OrtValueInfo& value) const {
    return outline_.is_main() && (ask(ort().ValueInfo_IsRequiredGraphInput, &value) ||
                                  ask(ort().ValueInfo_IsOptionalGraphInput, &value));
  }

  // Whether no run that the host would finish needs the region compiled for another shape.
  bool has_checked_shape(const OrtValueInfo& value, const onnx::DeclaredType& type) const {
    if (!type.shape) return true;
    if (type.is_optional || type.kind != onnx::DeclaredType::Kind::tensor) return false;
    return type.shape->empty() ? outline_.is_only_control(value) : is_session_input(value);
  }

  Claim compile(const Group& group) {
    Claim claim;
    onnx::Model source = reader_.empty_model();
    onnx::Graph& graph = source.graph;
    std::vector<size_t> unchecked;
    for (const OrtValueInfo* value : outline_.reads_from_outside(group)) {
      const std::string name(name_of(value));
      if (outline_.is_constant(*value)) {
        graph.initializers.push_back({name, reader_.read_constant(*value)});
        continue;
      }
      if (ask(ort().ValueInfo_IsConstantInitializer, value)) claim.holds_its_constants = false;
      onnx::DeclaredType type = declared_type(*value);
      // A saved region has no later variants, so it assumes nothing of an inner value's shape.
      if (settings_.writes_context && !is_session_input(*value)) type.shape.reset();
      if (!has_checked_shape(*value, type)) unchecked.push_back(graph.inputs.size());
      graph.inputs.push_back({name, std::move(type)});
      claim.inputs.push_back(name);
    }
    for (const OrtValueInfo* value : outline_.writes_to_outside(group)) {
      graph.outputs.push_back({claim.outputs.emplace_back(name_of(value)), declared_type(*value)});
    }
    for (const size_t position : group) {
      const OrtNode& node = outline_.node(position);
      graph.nodes.push_back(reader_.read_node(node));
      claim.nodes.push_back(&node);
      claim.node_count += count_nodes(node);
    }
    if (settings_.writes_context) {
      own_weights(graph);
      claim.region = std::make_unique<Region>(Model(std::move(source), settings_.options));
    } else {
      claim.region =
          std::make_unique<Region>(std::move(source), std::move(unchecked), settings_.options);
    }
    return claim;
  }

  Outline& outline_;
  GraphReader& reader_;
  const Settings& settings_;
  int refusals_ = 0;
};

Claim claim_context(const OrtNode& node) {
  Claim claim{.nodes = {&node}, .node_count = 1, .holds_its_constants = false};
  for (const OrtValueInfo* value : inputs_of(node)) claim.inputs.emplace_back(name_of(value));
  for (const OrtValueInfo* value : outputs_of(node)) claim.outputs.emplace_back(name_of(value));
  return claim;
}

std::vector<std::string> constants_in_declined_bodies(const Outline& outline) {
  std::set<std::string> names;
  for (size_t position = 0; position < outline.size(); ++position) {
    if (!outline.is_declined(position)) continue;
    for (const OrtValueInfo* value : captures_of(outline.node(position))) {
      if (ask(ort().ValueInfo_IsConstantInitializer, value)) names.emplace(name_of(value));
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace

bool is_open_to_claims(const OrtGraph& graph, GraphReader& reader, Screen& screen,
                       const Settings& settings) {
  const OrtNode* parent = ask(ort().Graph_GetParentNode, &graph);
  if (parent == nullptr) return true;
  // The host saves only the main graph's fused nodes, and rewrites other operators' bodies.
  const std::string_view kind = operator_of(*parent);
  const bool is_control_flow = kind == "If" || kind == "Loop" || kind == "Scan";
  return !settings.writes_context && is_control_flow && !screen.objection(*parent, reader).empty();
}

std::vector<Claim> make_claims(Outline& outline, GraphReader& reader, Screen& screen,
                               const Settings& settings) {
  std::vector<Claim> claims;
  for (size_t position = 0; position < outline.size(); ++position) {
    const OrtNode& node = outline.node(position);
    if (owner_of(node).empty() && is_our_context(node)) claims.push_back(claim_context(node));
    outline.decline(position, screen.objection(node, reader));
  }
  Group all(outline.size());
  std::iota(all.begin(), all.end(), 0);
  Claimer(outline, reader, settings).claim_among(std::move(all), claims);
  if (settings.writes_context && !claims.empty()) {
    claims.front().kept_constants = constants_in_declined_bodies(outline);
  }
  return claims;
}

}  // namespace ringlet::provider
