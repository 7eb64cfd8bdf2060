// The safety net for ranks and axes that depend on data: the rest of a graph becomes a model of its
// own, to be imported when its inputs have been seen.
#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "onnx/import/callback.hpp"
#include "onnx/import/import.hpp"
#include "onnx/import/importer.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/resolve/resolve.hpp"

namespace ringlet::onnx {
namespace {

constexpr int64_t deferred_ir_version = 10;

template <class Visit>
void for_each_node(Graph& graph, const Visit& visit) {
  for (Node& node : graph.nodes) {
    visit(node);
    for (Attribute& attribute : node.attributes) {
      for (Graph& body : attribute.graphs) for_each_node(body, visit);
    }
  }
}

}  // namespace

Graph graph_of(const ir::Deferred& op) {
  Model model = read_model(Bytes::of(op.model), {});
  if (is_callback(model.graph)) return std::move(model.graph);
  for_each_node(model.graph, [](Node& node) { node.opset = std::stoll(node.overload); });
  Repairs repairs(false);
  resolve(model, repairs);
  return std::move(model.graph);
}

Exprs Importer::defer(const Section& section, MustDefer need) {
  const std::string& awaited = section.nodes.front()->inputs[need.input];
  Model model{.ir_version = deferred_ir_version};
  std::vector<Node>& rest = model.graph.nodes;
  for (const Node* node : section.nodes) rest.push_back(*node);
  // A node from a function has that function's opset. It travels as the overload, now unused.
  for_each_node(model.graph, [](Node& node) { node.overload = std::to_string(node.opset); });

  std::unordered_set<std::string_view> made_later;
  for (const Node& node : rest) made_later.insert(node.outputs.begin(), node.outputs.end());

  if (on_definition_) {
    for (const std::string& name : names_defined(model.graph)) on_definition_(name, nullptr);
  }

  ir::Deferred op{.may_assume = builder_.may_assume};
  ir::Values operands;
  std::unordered_set<std::string_view> passed;
  const auto pass = [&](const std::string& name) {
    if (name.empty() || made_later.contains(name) || !passed.insert(name).second) return;
    ir::Value* value = values_.at(name);
    if (const Tensor* known = constant_of(value)) {
      model.graph.initializers.push_back({name, *known});
      return;
    }
    model.graph.inputs.push_back({name, {}});
    operands.push_back(value);
    op.on.push_back(static_cast<int64_t>(name == awaited ? need.on : ir::DeferredOn::rank));
  };
  for (const Node& node : rest) {
    std::ranges::for_each(node.inputs, pass);
    std::ranges::for_each(node.captures, pass);
  }
  for (const std::string_view name : section.outputs)
    model.graph.outputs.push_back({std::string(name), {}});
  op.model = write_model(model);

  ir::Node& node = builder_.insert(std::move(op), std::move(operands));
  Exprs outputs;
  while (outputs.size() < section.outputs.size()) {
    outputs.emplace_back(builder_, node.add_result(ir::Type::any()));
  }
  return outputs;
}

}  // namespace ringlet::onnx
