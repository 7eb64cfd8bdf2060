#include "onnx/edit/repair.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "onnx/resolve/leftovers.hpp"
#include "onnx/resolve/resolve.hpp"
#include "support/error.hpp"

namespace ringlet::onnx {
namespace {

// With an operator that Ringlet lacks, names and order can still be repaired.
Facts facts_if_supported(const Model& model, Changes& changes) {
  try {
    return learn_facts(model);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    changes.unchecked = error.what();
    return {};
  }
}

std::optional<int64_t> known_number(const Facts& facts, const std::string& name) {
  const auto fact = facts.find(name);
  if (fact == facts.end()) return {};
  const std::optional<Tensor>& constant = fact->second.constant;
  if (!constant || constant->size() != 1) return {};
  if (!is_integer(constant->dtype) && constant->dtype != DType::boolean) return {};
  return constant->integers()[0];
}

// Adds the nodes that exporters leave out.
class Mender {
 public:
  Mender(Model& model, Changes& changes)
      : changes_(changes),
        facts_(facts_if_supported(model, changes)),
        taken_(names_defined(model.graph)) {}

  void mend(Graph& graph) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      opset_ = node.opset;
      if (is_op(node, "Loop")) mend_loop(node, nodes);
      if (is_op(node, "SplitToSequence")) mend_split(node);
      if (is_op(node, "STFT")) mend_signal(node, nodes);
      if (is_op(node, "Concat")) mend_concat(node);
      for (Attribute& attribute : node.attributes) {
        for (Graph& body : attribute.graphs) copy_outer_outputs(body);
      }
      nodes.push_back(std::move(node));
    }
    graph.nodes = std::move(nodes);
    name_nodes_apart(graph);
    if (!graph.name.empty()) return;
    graph.name = "graph";
    ++changes_.named_graphs;
  }

 private:
  Node& add(std::vector<Node>& nodes, const char* op_type, std::vector<std::string> inputs,
            std::string output) const {
    return nodes.emplace_back(Node{.op_type = op_type,
                                   .inputs = std::move(inputs),
                                   .outputs = {std::move(output)},
                                   .opset = opset_});
  }

  std::string add_constant(std::vector<Node>& nodes, Tensor value) {
    Node& node = add(nodes, "Constant", {}, claim_name("constant", taken_));
    node.attributes.push_back(
        {.name = "value", .kind = Attribute::Kind::tensor, .tensors = {std::move(value)}});
    return node.outputs[0];
  }

  // For a value of one element.
  void add_reshape(std::vector<Node>& nodes, const std::string& from, const std::string& to,
                   int64_t rank) {
    const std::string shape = add_constant(nodes, Tensor::of<int64_t>({rank}, Dims(rank, 1)));
    add(nodes, "Reshape", {from, shape}, to);
  }

  void make_scalar(std::string& name, std::vector<Node>& nodes) {
    const auto fact = facts_.find(name);
    if (fact == facts_.end()) return;
    if (const auto& shape = fact->second.type.shape; shape && shape->empty()) return;
    const std::string ranked = std::exchange(name, claim_name(name, taken_));
    add_reshape(nodes, ranked, name, 0);
    ++changes_.loop_controls;
  }

  // The body's nodes go on seeing the rank that it declared.
  void take_as_scalar(ValueInfo& input, Graph& body) {
    if (!input.type.shape || input.type.shape->empty()) return;
    const std::string ranked = std::exchange(input.name, claim_name(input.name, taken_));
    std::vector<Node> nodes;
    add_reshape(nodes, input.name, ranked, std::ssize(*input.type.shape));
    if (names_read(body).contains(ranked)) {
      body.nodes.insert(body.nodes.begin(), nodes.begin(), nodes.end());
    }
    input.type.shape->clear();
    ++changes_.loop_controls;
  }

  void mend_loop(Node& loop, std::vector<Node>& before) {
    Graph& body = body_of(loop);
    if (body.inputs.size() < 2 || body.outputs.empty()) return;
    const bool never_breaks =
        passes_through(body, 1, 0) || known_number(facts_, body.outputs[0].name) == 1;
    if (!never_breaks && (loop.inputs.size() < 2 || loop.inputs[1].empty())) {
      loop.inputs.resize(std::max<size_t>(loop.inputs.size(), 2));
      loop.inputs[1] = add_constant(before, Tensor::of<bool>({}, {true}));
      ++changes_.loop_conditions;
    }
    for (size_t i = 0; i < 2; ++i) {
      if (i < loop.inputs.size()) make_scalar(loop.inputs[i], before);
      take_as_scalar(body.inputs[i], body);
    }
    make_scalar(body.outputs[0].name, body.nodes);
    if (body.outputs[0].type.shape) body.outputs[0].type.shape->clear();
  }

  // Without a split the pieces have length 1 too, and `keepdims` does apply.
  void mend_split(Node& node) {
    const Attribute* keepdims = node.attribute("keepdims");
    if (keepdims == nullptr || keepdims->integers != Dims{0} || node.inputs.size() < 2) return;
    if (known_number(facts_, node.inputs[1]) != 1) return;
    if (facts_.at(node.inputs[1]).constant->rank() > 0) return;
    node.inputs.resize(1);
    ++changes_.splits;
  }

  // Empty if the rank is unknown.
  std::vector<Dimension> known_shape(const std::string& name) const {
    const auto fact = facts_.find(name);
    return fact != facts_.end() ? fact->second.type.shape.value_or(std::vector<Dimension>())
                                : std::vector<Dimension>();
  }

  void mend_signal(Node& node, std::vector<Node>& before) {
    if (node.inputs.empty() || known_shape(node.inputs[0]).size() != 2) return;
    const std::string axes = add_constant(before, Tensor::of<int64_t>({1}, {2}));
    const std::string flat = std::exchange(node.inputs[0], claim_name(node.inputs[0], taken_));
    add(before, "Unsqueeze", {flat, axes}, node.inputs[0]);
    ++changes_.signals;
  }

  // Drops each empty input whose shape is at odds with the result's.
  void mend_concat(Node& node) {
    const Attribute* given = node.attribute("axis");
    if (given == nullptr || given->integers.size() != 1 || node.outputs.empty()) return;
    const std::vector<Dimension> whole = known_shape(node.outputs[0]);
    const int64_t axis = given->integers[0] + (given->integers[0] < 0 ? std::ssize(whole) : 0);
    if (axis < 0 || axis >= std::ssize(whole)) return;
    const auto may_match = [](const Dimension& a, const Dimension& b) {
      return !a.value || !b.value || a.value == b.value;
    };
    changes_.empty_parts +=
        static_cast<int64_t>(std::erase_if(node.inputs, [&](const std::string& name) {
          std::vector<Dimension> shape = known_shape(name);
          if (shape.size() != whole.size()) return !shape.empty();
          const bool is_empty = std::exchange(shape[axis].value, {}) == 0;
          return is_empty && !std::ranges::equal(shape, whole, may_match);
        }));
  }

  void copy_outer_outputs(Graph& body) {
    const Names own = names_defined(body);
    for (ValueInfo& output : body.outputs) {
      if (own.contains(output.name)) continue;
      const std::string outer = std::exchange(output.name, claim_name(output.name, taken_));
      add(body.nodes, "Identity", {outer}, output.name);
      ++changes_.outer_outputs;
    }
  }

  void name_nodes_apart(Graph& graph) {
    Names names;
    for (Node& node : graph.nodes) {
      if (node.name.empty() || names.insert(node.name).second) continue;
      node.name = claim_name(node.name, names);
      ++changes_.renamed_nodes;
    }
  }

  Changes& changes_;
  Facts facts_;
  Names taken_;
  int64_t opset_ = 0;  // Of the node that is being mended.
};

void mend_graphs(Model& model, Changes& changes) {
  Repairs repairs(/*strict=*/false);
  changes.leftover_attributes += update_leftover_attributes(model.graph, repairs);
  Mender mender(model, changes);
  for_each_graph(model.graph, [&](Graph& graph) { mender.mend(graph); });
  changes.imported_domains -= std::ssize(model.opsets);
  import_used_domains(model);
  changes.imported_domains += std::ssize(model.opsets);
}

void inline_every_function(Model& model, Changes& changes) {
  changes.inlined_functions += std::ssize(model.functions);
  Repairs repairs(/*strict=*/false);
  resolve(model, repairs);
}

bool is_refused_when_strict(const Model& model) {
  try {
    learn_facts(model, /*strict=*/true);
    return false;
  } catch (const Error& error) {
    return error.kind() == ErrorKind::invalid_model;
  }
}

void inline_decided_branches(Graph& graph, const Facts& facts, Changes& changes) {
  for (size_t position = 0; position < graph.nodes.size();) {
    const Node& node = graph.nodes[position];
    const bool is_fork = is_op(node, "If") && node.inputs.size() == 1;
    if (const auto condition = is_fork ? known_number(facts, node.inputs[0]) : std::nullopt) {
      inline_branch(graph, position, *condition != 0);
      ++changes.decided_ifs;
    } else {
      ++position;
    }
  }
}

}  // namespace

void bring_within_rules(Model& model, Changes& changes) {
  mend_graphs(model, changes);
  if (!model.functions.empty() && is_refused_when_strict(model)) {
    inline_every_function(model, changes);
    mend_graphs(model, changes);
  }
  correct_declared_types(model.graph, facts_if_supported(model, changes), changes);
}

void pin_inputs(Model& model, const std::vector<Initializer>& values, Changes& changes) {
  if (std::ranges::any_of(model.functions, [](const Function& function) {
        return std::ranges::any_of(function.nodes, has_bodies);
      })) {
    inline_every_function(model, changes);
  }
  unlist_weights(model);
  Graph& graph = model.graph;
  for (const Initializer& pinned : values) {
    const auto is_pinned = [&](const auto& each) { return each.name == pinned.name; };
    std::erase_if(graph.inputs, is_pinned);
    std::erase_if(graph.initializers, is_pinned);
    graph.initializers.push_back(pinned);
  }
  Facts facts = facts_if_supported(model, changes);
  for (const auto& [name, value] : values) facts[name].constant = value;

  changes.removed_nodes += node_count(graph);
  for_each_graph(graph, [&](Graph& each) { inline_decided_branches(each, facts, changes); });
  remove_unused(graph);
  changes.removed_nodes -= node_count(graph);
}

}  // namespace ringlet::onnx
