// Questions about a graph, and changes to it. Its names are unique and its nodes sorted, as
// resolve() leaves them. A change leaves the nodes' `captures` stale.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "onnx/model.hpp"

namespace ringlet::onnx {

using Names = std::unordered_set<std::string>;

// Visits a graph, and then the bodies of whatever nodes that has left it with, at any depth.
template <class AnyGraph, class Visit>
void for_each_graph(AnyGraph& graph, const Visit& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (auto& attribute : node.attributes) {
      for (auto& body : attribute.graphs) for_each_graph(body, visit);
    }
  }
}

bool is_op(const Node& node, std::string_view op_type);  // Of the default domain.
bool has_bodies(const Node& node);
bool draws_noise(const Node& node);
// The one graph of that attribute. Throws if there is none.
const Graph& body_of(const Node& node, std::string_view attribute = "body");
Graph& body_of(Node& node, std::string_view attribute = "body");
// Whether the body returns one of its inputs as it came, perhaps through Identity nodes.
bool passes_through(const Graph& body, size_t input, size_t output);

// Each covers the bodies too.
int64_t node_count(const Graph& graph);
Names names_defined(const Graph& graph);
Names names_read(const Graph& graph);
std::vector<std::string> captures_of(const Graph& body);  // In the order that it reads them.

// A value's name in the file, without what resolve() added to make it unique.
std::string_view written_name(std::string_view name);
// A new name that is like `base`, which it adds to those that are taken.
std::string claim_name(const std::string& base, Names& taken);

// Imports each domain that the nodes use and the model lacks, at the nodes' own version.
void import_used_domains(Model& model);
// Before IR version 4 every weight had to be listed as an input, so that meant nothing.
void unlist_weights(Model& model);

using Renames = std::unordered_map<std::string, std::string>;
void rename_values(Graph& graph, const Renames& renames);  // Both definitions and uses.
void remove_unused(Graph& graph);                          // Nodes and initializers, at any depth.
// Puts the nodes of one branch in the place of an If.
void inline_branch(Graph& graph, size_t position, bool condition);

}  // namespace ringlet::onnx
