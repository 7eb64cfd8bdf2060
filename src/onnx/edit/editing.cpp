#include "onnx/edit/editing.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ringlet::onnx {
namespace {

// Visits each use of a name in the graph and its bodies, in order.
template <class Visit>
void for_each_read(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes) {
    for (const std::string& input : node.inputs) {
      if (!input.empty()) visit(input);
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) for_each_read(body, visit);
    }
  }
  for (const ValueInfo& output : graph.outputs) visit(output.name);
}

// `used` has what is read after the graph, and gains what the graph reads.
void keep_used(Graph& graph, Names& used) {
  const auto is_used = [&](const std::string& name) {
    return !name.empty() && used.contains(name);
  };
  for (const ValueInfo& output : graph.outputs) used.insert(output.name);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_used)) continue;
    used.insert(node->inputs.begin(), node->inputs.end());
    for (Attribute& attribute : node->attributes) {
      for (Graph& body : attribute.graphs) keep_used(body, used);
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  for (const ValueInfo& input : graph.inputs) used.insert(input.name);  // Its default stays.
  std::erase_if(graph.initializers, [&](const Initializer& each) { return !is_used(each.name); });
}

template <class T>
void move_to_end(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::move_iterator(from.begin()), std::move_iterator(from.end()));
}

}  // namespace

bool is_op(const Node& node, std::string_view op_type) {
  return node.domain.empty() && node.op_type == op_type;
}

bool has_bodies(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const auto& a) { return !a.graphs.empty(); });
}

bool draws_noise(const Node& node) {
  return (node.domain.empty() && node.op_type.starts_with("Random")) || is_op(node, "Bernoulli") ||
         is_op(node, "Multinomial");
}

const Graph& body_of(const Node& node, std::string_view attribute) {
  const Attribute* found = node.attribute(attribute);
  if (found == nullptr || found->graphs.size() != 1) {
    fail(ErrorKind::invalid_model, "the node {} has no {}", quote(node.name), attribute);
  }
  return found->graphs.front();
}

Graph& body_of(Node& node, std::string_view attribute) {
  return const_cast<Graph&>(body_of(std::as_const(node), attribute));
}

bool passes_through(const Graph& body, size_t input, size_t output) {
  std::string_view name = body.outputs[output].name;
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (is_op(*node, "Identity") && node->inputs.size() == 1 && node->outputs.size() == 1 &&
        node->outputs[0] == name) {
      name = node->inputs[0];
    }
  }
  return name == body.inputs[input].name;
}

int64_t node_count(const Graph& graph) {
  int64_t count = 0;
  for_each_graph(graph, [&](const Graph& each) { count += std::ssize(each.nodes); });
  return count;
}

Names names_defined(const Graph& graph) {
  Names names;
  for_each_graph(graph, [&](const Graph& each) {
    for (const ValueInfo& input : each.inputs) names.insert(input.name);
    for (const Initializer& initializer : each.initializers) names.insert(initializer.name);
    for (const Node& node : each.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  });
  names.erase("");
  return names;
}

Names names_read(const Graph& graph) {
  Names names;
  for_each_read(graph, [&](const std::string& name) { names.insert(name); });
  return names;
}

std::vector<std::string> captures_of(const Graph& body) {
  Names met = names_defined(body);
  std::vector<std::string> captures;
  for_each_read(body, [&](const std::string& name) {
    if (met.insert(name).second) captures.push_back(name);
  });
  return captures;
}

std::string_view written_name(std::string_view name) {
  while (true) {
    const size_t mark = name.find_last_not_of("0123456789");
    if (mark == std::string_view::npos || mark + 1 == name.size()) return name;
    if (name[mark] != '#' && name[mark] != '@') return name;
    name = name.substr(0, mark);
  }
}

std::string claim_name(const std::string& base, Names& taken) {
  for (size_t number = taken.size();; ++number) {
    std::string name = fmt::format("{}#{}", written_name(base), number);
    if (taken.insert(name).second) return name;
  }
}

void import_used_domains(Model& model) {
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (std::ranges::count(model.opsets, node.domain, &Opset::domain) > 0) continue;
      model.opsets.push_back({node.domain, node.opset});
    }
  });
}

void unlist_weights(Model& model) {
  constexpr int64_t first_ir_version_with_defaults = 4;
  if (model.ir_version >= first_ir_version_with_defaults) return;
  model.ir_version = first_ir_version_with_defaults;
  for_each_graph(model.graph, [](Graph& graph) {
    Names weights;
    for (const Initializer& initializer : graph.initializers) weights.insert(initializer.name);
    std::erase_if(graph.inputs, [&](const auto& input) { return weights.contains(input.name); });
  });
}

void rename_values(Graph& graph, const Renames& renames) {
  const auto rename = [&](std::string& name) {
    if (const auto found = renames.find(name); found != renames.end()) name = found->second;
  };
  for_each_graph(graph, [&](Graph& each) {
    for (auto* list : {&each.inputs, &each.outputs}) {
      for (ValueInfo& info : *list) rename(info.name);
    }
    for (Initializer& initializer : each.initializers) rename(initializer.name);
    for (Node& node : each.nodes) {
      std::ranges::for_each(node.inputs, rename);
      std::ranges::for_each(node.outputs, rename);
    }
  });
}

void remove_unused(Graph& graph) {
  Names used;
  keep_used(graph, used);
}

void inline_branch(Graph& graph, size_t position, bool condition) {
  Node fork = std::move(graph.nodes[position]);
  Graph& branch = body_of(fork, condition ? "then_branch" : "else_branch");
  Names made;
  for (const Node& node : branch.nodes) made.insert(node.outputs.begin(), node.outputs.end());
  Renames renames;
  for (size_t i = 0; i < fork.outputs.size(); ++i) {
    const std::string& inner = branch.outputs.at(i).name;
    const std::string& outer = fork.outputs[i];
    if (outer.empty() || (made.contains(inner) && renames.emplace(inner, outer).second)) continue;
    branch.nodes.push_back(
        {.op_type = "Identity", .inputs = {inner}, .outputs = {outer}, .opset = fork.opset});
  }
  rename_values(branch, renames);
  move_to_end(graph.initializers, branch.initializers);
  move_to_end(graph.inner, branch.inner);
  graph.nodes.insert(graph.nodes.erase(graph.nodes.begin() + static_cast<ptrdiff_t>(position)),
                     std::move_iterator(branch.nodes.begin()),
                     std::move_iterator(branch.nodes.end()));
}

}  // namespace ringlet::onnx
