// The safety net for ranks and axes that depend on data: the rest of a graph becomes a model of its
// own, to be imported when its inputs have been seen.
#include <algorithm>

#include "onnx/editing.hpp"
#include "onnx/importer.hpp"
#include "onnx/proto.hpp"

namespace ringlet::onnx {
namespace {

constexpr int64_t deferred_ir_version = 10;

void collect_opsets(const std::vector<Node>& nodes, std::vector<Opset>& opsets) {
  for (const Node& node : nodes) {
    if (std::ranges::find(opsets, node.domain, &Opset::domain) == opsets.end()) {
      opsets.push_back({node.domain, node.opset});
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) collect_opsets(body.nodes, opsets);
    }
  }
}

}  // namespace

Exprs Importer::defer(const Graph& graph, size_t first, NeedsPin need) {
  const std::span<const Node> rest = std::span(graph.nodes).subspan(first);
  const std::string& pinned = rest.front().inputs[need.input];
  Model model{.ir_version = deferred_ir_version};
  model.graph.nodes.assign(rest.begin(), rest.end());
  collect_opsets(model.graph.nodes, model.opsets);

  std::unordered_set<std::string_view> made_later;
  for (const Node& node : rest) made_later.insert(node.outputs.begin(), node.outputs.end());

  if (on_definition_) {
    for (const std::string& name : names_defined(model.graph)) on_definition_(name, nullptr);
  }

  ir::Deferred op;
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
    op.pins.push_back(static_cast<int64_t>(name == pinned ? need.pin : ir::Pin::rank));
  };
  for (const Node& node : rest) {
    std::ranges::for_each(node.inputs, pass);
    std::ranges::for_each(node.captures, pass);
  }
  for (const ValueInfo& output : graph.outputs) {
    if (made_later.contains(output.name)) model.graph.outputs.push_back({output.name, {}});
  }
  op.model = write_model(model);

  ir::Node& node = builder_.insert(std::move(op), std::move(operands));
  Exprs outputs;
  for (const ValueInfo& output : graph.outputs) {
    outputs.push_back(made_later.contains(output.name)
                          ? Expr(builder_, node.add_result(ir::Type::any()))
                          : look_up(output.name));
  }
  return outputs;
}

}  // namespace ringlet::onnx
