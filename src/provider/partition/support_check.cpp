#include "provider/partition/support_check.hpp"

#include <algorithm>
#include <array>

#include "onnx/import/import.hpp"
#include "onnx/import/op.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/resolve/resolve.hpp"
#include "provider/host/departures.hpp"
#include "provider/host/values.hpp"

namespace ringlet::provider {
namespace {

// Axes, pads and the like are this short. Anything longer is data, and only its type matters.
constexpr int64_t max_setting_elements = 16;
// What an input of unknown rank is tried as, the likeliest first.
constexpr std::array guessed_ranks{4, 3, 2, 1, 5, 0};

bool is_setting(const OrtValueInfo& value, const onnx::DeclaredType& type) {
  const std::optional<Dims> shape = static_shape(type);
  return shape && ask(ort().ValueInfo_IsConstantInitializer, &value) &&
         element_count(*shape) <= max_setting_elements;
}

// The node alone, with numbers for names.
onnx::Model trial_of(const OrtNode& source, GraphReader& reader) {
  onnx::Model trial = reader.empty_model();
  onnx::Graph& graph = trial.graph;
  onnx::Node& node = graph.nodes.emplace_back(reader.read_node(source));
  node.name.clear();
  std::erase_if(trial.opsets, [&](auto& opset) { return opset.domain != node.domain; });
  const Values inputs = inputs_of(source);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    node.inputs[i] = std::to_string(i);
    const onnx::DeclaredType type = declared_type(*inputs[i]);
    if (is_setting(*inputs[i], type)) {
      graph.initializers.push_back({node.inputs[i], reader.read_constant(*inputs[i])});
    } else {
      graph.inputs.push_back({node.inputs[i], type});
    }
  }
  for (std::string& output : node.outputs) {
    if (output.empty()) continue;
    output = std::to_string(inputs.size() + graph.outputs.size());
    graph.outputs.push_back({output});
  }
  return trial;
}

void import_with_rank(const onnx::Graph& graph, int guessed_rank) {
  std::vector<onnx::KnownInput> inputs;
  for (const onnx::ValueInfo& input : graph.inputs) {
    onnx::DeclaredType type = input.type;
    if (!type.shape) type.shape.emplace(guessed_rank);
    inputs.push_back({onnx::type_of(type)});
  }
  onnx::Repairs repairs(false);
  onnx::import_graph(graph, inputs, repairs);
}

// The host's shapes may be wrong, so only what is unsupported counts, and not what is invalid.
std::string verdict_on(onnx::Model trial) {
  onnx::Repairs repairs(false);
  onnx::resolve(trial, repairs);
  const bool has_ranks = std::ranges::all_of(trial.graph.inputs, [](const onnx::ValueInfo& input) {
    return input.type.shape.has_value();
  });
  std::string verdict;
  for (const int rank : guessed_ranks) {
    try {
      onnx::refuse_unsupported_operators(trial.graph);
      import_with_rank(trial.graph, rank);
      return {};
    } catch (const Error& error) {
      const bool counts = error.kind() == ErrorKind::unsupported && verdict.empty();
      if (counts) verdict = first_line(error.what());
    }
    if (has_ranks) break;
  }
  return verdict;
}

bool has_foreign_type(const Values& values) {
  return std::ranges::any_of(values, [](const OrtValueInfo* value) {
    return value != nullptr && declared_type(*value).kind == onnx::DeclaredType::Kind::other;
  });
}

}  // namespace

std::string SupportCheck::own_objection(const OrtNode& node, GraphReader& reader) {
  const std::string_view domain = domain_of(node);
  if (onnx::find_operator(domain, operator_of(node)) == nullptr) {
    return "unsupported operator " + quote(operator_of(node)) +
           (domain.empty() ? "" : " of domain " + quote(domain));
  }
  if (has_foreign_type(inputs_of(node)) || has_foreign_type(outputs_of(node))) {
    return "a value has an unsupported type";
  }
  if (const std::string_view subject = departure_in(node, reader); !subject.empty()) {
    return fmt::format("ONNX Runtime has its own way of {}", subject);
  }
  if (!bodies_of(node).empty()) return {};
  onnx::Model trial = trial_of(node, reader);
  std::string key = onnx::write_model(trial);
  auto known = verdicts_.find(key);
  if (known == verdicts_.end()) {
    known = verdicts_.emplace(std::move(key), verdict_on(std::move(trial))).first;
  }
  return known->second;
}

std::string SupportCheck::objection(const OrtNode& node, GraphReader& reader) {
  try {
    if (std::string own = own_objection(node, reader); !own.empty()) return own;
  } catch (const std::exception& error) {
    return first_line(error.what());
  }
  if (!owner_of(node).empty()) return fmt::format("taken by {}", owner_of(node));
  for (const Body& body : bodies_of(node)) {
    for (const OrtValueInfo* value : initializers_of(*body.graph)) {
      if (replacements_.contains(name_of(value))) return "the session replaces a body's weight";
    }
    for (const OrtNode* inner : nodes_in(*body.graph)) {
      if (!objection(*inner, reader).empty()) return "a body holds a declined node";
    }
  }
  return {};
}

std::string first_line(std::string_view message) {
  return std::string(message.substr(0, message.find('\n')));
}

}  // namespace ringlet::provider
