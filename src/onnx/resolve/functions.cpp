#include "onnx/resolve/functions.hpp"

#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "onnx/resolve/expansion.hpp"
#include "onnx/resolve/place.hpp"
#include "onnx/resolve/scopes.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

template <class Visit>
void for_each_name(Graph& graph, const Visit& visit) {
  for (ValueInfo& input : graph.inputs) visit(input.name);
  for (Initializer& initializer : graph.initializers) visit(initializer.name);
  for (Node& node : graph.nodes) {
    for (std::string& input : node.inputs) visit(input);
    for (std::string& output : node.outputs) visit(output);
    for (Attribute& attribute : node.attributes) {
      for (Graph& body : attribute.graphs) for_each_name(body, visit);
    }
  }
  for (ValueInfo& output : graph.outputs) visit(output.name);
}

const Attribute* argument(const Node& call, const Function& function, const std::string& name) {
  if (const Attribute* given = call.attribute(name)) return given;
  for (const Attribute& fallback : function.defaults) {
    if (fallback.name == name) return &fallback;
  }
  return nullptr;
}

// Names the nodes after their call, and gives each reference its value. A reference that has none
// disappears, so that the operator's own default applies.
void specialise(Graph& graph, const Node& call, const Function& function) {
  for (Node& node : graph.nodes) {
    node.name = label_of(call) + "/" + node.name;
    for (Attribute& attribute : node.attributes) {
      for (Graph& body : attribute.graphs) specialise(body, call, function);
      if (attribute.reference.empty()) continue;
      if (const Attribute* value = argument(call, function, attribute.reference)) {
        std::string name = std::move(attribute.name);
        attribute = *value;
        attribute.name = std::move(name);
      }
    }
    std::erase_if(node.attributes, [](const Attribute& each) { return !each.reference.empty(); });
  }
}

class Inliner {
 public:
  Inliner(Model& model, Repairs& repairs) : opsets_(model.opsets), repairs_(repairs) {
    for (Function& function : model.functions) {
      const Key key{function.domain, function.name, function.overload};
      if (!callees_.try_emplace(key, Callee{&function}).second) {
        fail(ErrorKind::invalid_model, "the function {} is defined twice", quote(function.name));
      }
    }
    for_each_name(model.graph, [&](const std::string& name) { taken_.insert(name); });
  }

  void expand(Graph& graph, const Place& place) {
    std::vector<Node> expanded;
    for (Node& node : graph.nodes) expand(node, expanded, place);
    graph.nodes = std::move(expanded);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  struct Callee {
    Function* function;
    std::optional<Graph> body;  // Resolved, at the first call.
    bool is_being_expanded = false;
  };

  void expand(Node& node, std::vector<Node>& expanded, const Place& graph) {
    const Place place = graph.at(node);
    if (depth_ == limits::on_this_stack(limits::nesting)) {
      fail(ErrorKind::unsupported, "the model nests calls and bodies more than {} deep", depth_);
    }
    // Measuring misses what a function's unused default reaches by recursion.
    if (++node_count_ > 2 * limits::nodes) {
      fail(ErrorKind::unsupported, "the model's functions expand to more than {} nodes",
           limits::nodes);
    }
    ++depth_;
    // A graph that is passed to a function may call that function without being recursive.
    for (Attribute& attribute : node.attributes) {
      for (Graph& body : attribute.graphs) expand(body, place.inside(attribute));
    }
    const auto found = callees_.find({node.domain, node.op_type, node.overload});
    if (found == callees_.end()) {
      expanded.push_back(std::move(node));
    } else {
      Callee& callee = found->second;
      if (std::exchange(callee.is_being_expanded, true)) {
        place.refuse(fmt::format("the function {} is recursive", quote(node.op_type)));
      }
      for (Node& inner : instantiate(callee, node, place)) expand(inner, expanded, graph);
      callee.is_being_expanded = false;
    }
    --depth_;
  }

  std::vector<Node> instantiate(Callee& callee, const Node& call, const Place& place) {
    if (!callee.body) callee.body = resolved_body(*callee.function, place);
    Graph body = *callee.body;
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      place.refuse(fmt::format("the call has {} inputs and {} outputs, but the function {} and {}",
                               call.inputs.size(), call.outputs.size(), body.inputs.size(),
                               body.outputs.size()));
    }
    rename_values(body, call);
    specialise(body, call, *callee.function);
    // A function may return an input, or one value twice, so its results cannot just be renamed.
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      body.nodes.push_back({.op_type = "Identity",
                            .name = label_of(call),
                            .inputs = {body.outputs[i].name},
                            .outputs = {call.outputs[i]},
                            .opset = identity_opset});
    }
    return std::move(body.nodes);
  }

  Graph resolved_body(Function& function, const Place& call) const {
    Graph body{.name = function.name, .nodes = std::move(function.nodes)};
    for (const std::string& name : function.inputs) body.inputs.push_back({name});
    for (const std::string& name : function.outputs) body.outputs.push_back({name});
    std::vector<Opset> opsets = opsets_;
    opsets.insert(opsets.end(), function.opsets.begin(), function.opsets.end());
    const Attribute definition{.name = "body"};
    const Place inside = call.inside(definition);
    resolve_scopes(body, opsets, repairs_, &inside);
    return body;
  }

  // No name in a resolved body hides another, so one flat table renames them all.
  void rename_values(Graph& body, const Node& call) {
    std::unordered_map<std::string, std::string> renamed{{"", ""}};
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      renamed.emplace(body.inputs[i].name, i < call.inputs.size() ? call.inputs[i] : "");
    }
    for_each_name(body, [&](std::string& name) {
      const auto [entry, is_new] = renamed.try_emplace(name);
      if (is_new) entry->second = unused_name(name);
      name = entry->second;
    });
  }

  std::string unused_name(const std::string& base) {
    while (true) {
      std::string name = fmt::format("{}@{}", base, ++renamed_);
      if (!taken_.contains(name)) return name;
    }
  }

  static constexpr int64_t identity_opset = 16;  // The first that takes every kind of value.

  const std::vector<Opset>& opsets_;
  Repairs& repairs_;
  std::map<Key, Callee> callees_;
  std::unordered_set<std::string> taken_;  // The names in the main graph and its bodies.
  int64_t renamed_ = 0;
  int64_t node_count_ = 0;
  int depth_ = 0;
};

}  // namespace

void inline_functions(Model& model, Repairs& repairs) {
  if (model.functions.empty()) return;
  require_bounded_expansion(model);
  Inliner(model, repairs).expand(model.graph, {});
  model.functions.clear();
}

}  // namespace ringlet::onnx
