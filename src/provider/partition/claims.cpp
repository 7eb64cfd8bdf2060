#include "provider/partition/claims.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "gpu/device_error.hpp"
#include "onnx/edit/editing.hpp"
#include "provider/context.hpp"
#include "provider/host/values.hpp"

namespace ringlet::provider {
namespace {

// Entering a fused node costs about as much as two of the host's lightest nodes, and cuts the
// host's own fusions in two.
constexpr size_t min_light_nodes = 3;
// An operator with one of these in its name is worth claiming alone.
constexpr std::array<std::string_view, 10> heavy_words{
    "TreeEnsemble", "SVM", "Conv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Attention"};
// Each refusal may cost an import of the whole group. After this many, a group is declined whole.
constexpr int max_refusals = 16;

bool is_heavy(const OrtNode& node) {
  return !bodies_of(node).empty() || std::ranges::any_of(heavy_words, [&](std::string_view word) {
    return operator_of(node).find(word) != std::string_view::npos;
  });
}

bool has_random_node(const onnx::Graph& graph) {
  bool found = false;
  onnx::for_each_graph(graph, [&](const onnx::Graph& each) {
    found |= std::ranges::any_of(each.nodes, onnx::draws_noise);
  });
  return found;
}

class Claimer {
 public:
  Claimer(GraphView& view, GraphReader& reader, const Settings& settings)
      : view_(view), reader_(reader), settings_(settings) {}

  // A group that loses a node is split, and its parts are tried afresh.
  void claim_among(Group all, std::vector<Claim>& claims) {
    const auto is_declined = [&](size_t position) { return view_.is_declined(position); };
    std::vector<Group> pending{std::move(all)};
    while (!pending.empty()) {
      const Group group = std::move(pending.back());
      pending.pop_back();
      view_.decline_stranded_containers(group);
      if (settings_.memory != nullptr) view_.decline_host_values(group);
      if (std::ranges::none_of(group, is_declined)) {
        if (std::optional<Claim> claim = attempt(group)) claims.push_back(*std::move(claim));
      }
      if (std::ranges::none_of(group, is_declined)) continue;
      for (Group& part : view_.split(group)) pending.push_back(std::move(part));
    }
  }

 private:
  // If it fails, it declines at least one node.
  std::optional<Claim> attempt(const Group& group) {
    if (view_.writes_to_outside(group).empty()) {
      decline_all(group, "nothing reads the result");
    } else if (!is_worth_claiming(group)) {
      decline_all(group, "too little work between declined nodes");
    } else {
      try {
        Claim claim = compile(group);
        if (!decline_slow_nodes(group, claim.region->model())) return claim;
      } catch (const gpu::DeviceError&) {
        throw;  // Declining would move the work to the CPU.
      } catch (const Error& error) {
        blame(group, error);
      } catch (const std::exception& error) {
        blame(group, Error(ErrorKind::internal, error.what()));
      }
    }
    return {};
  }

  bool is_worth_claiming(const Group& group) const {
    return group.size() >= min_light_nodes || (view_.is_main() && group.size() == view_.size()) ||
           std::ranges::any_of(group, [&](size_t i) { return is_heavy(view_.node(i)); });
  }

  void decline_all(const Group& group, const std::string& reason) {
    for (const size_t position : group) view_.decline(position, reason);
  }

  Group::const_iterator find(const Group& group, const TracedNode& wanted) const {
    return std::ranges::find_if(group, [&](size_t position) {
      const OrtNode& node = view_.node(position);
      return operator_of(node) == wanted.op_type && label_of(node) == wanted.name;
    });
  }

  // Products and pools stay, as the host has them in no element type for which ours are slow.
  bool decline_slow_nodes(const Group& group, const Model& model) {
    bool has_declined = false;
    for (const TracedNode& slow : model.slow_nodes()) {
      const auto found = find(group, slow);
      if (found == group.end() || is_heavy(view_.node(*found)) || slow.op_type.ends_with("Pool"))
        continue;
      view_.decline(*found, "only a slow path");
      has_declined = true;
    }
    return has_declined;
  }

  // Declines the node that the error arose in, or else the whole group.
  void blame(const Group& group, const Error& error) {
    const std::string reason = "cannot compile: " + first_line(error.cause());
    if (error.traceback().empty()) return decline_all(group, reason);
    const auto culprit = find(group, error.traceback().back());
    if (culprit == group.end() || ++refusals_ > max_refusals) return decline_all(group, reason);
    view_.decline(*culprit, reason);
  }

  bool is_session_input(const OrtValueInfo& value) const {
    return view_.is_main() && (ask(ort().ValueInfo_IsRequiredGraphInput, &value) ||
                               ask(ort().ValueInfo_IsOptionalGraphInput, &value));
  }

  // Whether no run that the host would finish needs the region compiled for another shape.
  bool has_checked_shape(const OrtValueInfo& value, const onnx::DeclaredType& type) const {
    if (!type.shape) return true;
    if (type.is_optional || type.kind != onnx::DeclaredType::Kind::tensor) return false;
    return type.shape->empty() ? view_.is_only_control(value) : is_session_input(value);
  }

  Claim compile(const Group& group) {
    Claim claim;
    onnx::Model source = reader_.empty_model();
    onnx::Graph& graph = source.graph;
    std::vector<size_t> unchecked;
    for (const OrtValueInfo* value : view_.reads_from_outside(group)) {
      const std::string name(name_of(value));
      if (view_.is_constant(*value)) {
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
    for (const OrtValueInfo* value : view_.writes_to_outside(group)) {
      graph.outputs.push_back({claim.outputs.emplace_back(name_of(value)), declared_type(*value)});
    }
    for (const size_t position : group) {
      const OrtNode& node = view_.node(position);
      graph.nodes.push_back(reader_.read_node(node));
      claim.nodes.push_back(&node);
      claim.node_count += count_nodes(node);
    }
    const Options options =
        has_random_node(graph) ? seeded_options(settings_, claim.outputs[0]) : settings_.options;
    if (settings_.writes_context) {
      own_weights(graph);
      claim.region = std::make_unique<Region>(Model(std::move(source), options));
    } else {
      claim.region = std::make_unique<Region>(std::move(source), std::move(unchecked), options);
    }
    return claim;
  }

  GraphView& view_;
  GraphReader& reader_;
  const Settings& settings_;
  int refusals_ = 0;
};

Claim claim_context(const OrtNode& node) {
  return {.nodes = {&node},
          .node_count = 1,
          .holds_its_constants = false,
          .inputs = names_of(inputs_of(node)),
          .outputs = names_of(outputs_of(node))};
}

std::vector<std::string> constants_in_declined_bodies(const GraphView& view) {
  std::set<std::string> names;
  for (size_t position = 0; position < view.size(); ++position) {
    if (!view.is_declined(position)) continue;
    for (const OrtValueInfo* value : captures_of(view.node(position))) {
      if (ask(ort().ValueInfo_IsConstantInitializer, value)) names.emplace(name_of(value));
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace

bool is_open_to_claims(const OrtGraph& graph, GraphReader& reader, SupportCheck& support_check,
                       const Settings& settings) {
  const OrtNode* parent = ask(ort().Graph_GetParentNode, &graph);
  if (parent == nullptr) return true;
  // The host saves only the main graph's fused nodes, and rewrites other operators' bodies.
  const std::string_view kind = operator_of(*parent);
  const bool is_control_flow = kind == "If" || kind == "Loop" || kind == "Scan";
  return !settings.writes_context && is_control_flow &&
         !support_check.objection(*parent, reader).empty();
}

std::vector<Claim> make_claims(GraphView& view, GraphReader& reader, SupportCheck& support_check,
                               const Settings& settings) {
  std::vector<Claim> claims;
  for (size_t position = 0; position < view.size(); ++position) {
    const OrtNode& node = view.node(position);
    if (owner_of(node).empty() && is_our_context(node)) claims.push_back(claim_context(node));
    view.decline(position, support_check.objection(node, reader));
  }
  Group all(view.size());
  std::iota(all.begin(), all.end(), 0);
  Claimer(view, reader, settings).claim_among(std::move(all), claims);
  if (settings.writes_context && !claims.empty()) {
    claims.front().kept_constants = constants_in_declined_bodies(view);
  }
  return claims;
}

}  // namespace ringlet::provider
