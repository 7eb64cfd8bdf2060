#include "onnx/import/sections.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace ringlet::onnx {

Section section_of(const Graph& graph) {
  Section whole;
  for (const Node& node : graph.nodes) whole.nodes.push_back(&node);
  for (const ValueInfo& output : graph.outputs) whole.outputs.emplace_back(output.name);
  return whole;
}

// A union-find, in which the root of a group is its first node.
std::vector<Section> independent_sections(NodeList nodes, NameList outputs) {
  std::vector<size_t> parents(nodes.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](size_t node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  std::unordered_map<std::string_view, size_t> makers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const auto join = [&](const std::string& name) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) return;
      const auto [first, second] = std::minmax({root_of(maker->second), root_of(index)});
      parents[second] = first;
    };
    std::ranges::for_each(nodes[index]->inputs, join);
    std::ranges::for_each(nodes[index]->captures, join);
    for (const std::string& name : nodes[index]->outputs) {
      if (!name.empty()) makers.emplace(name, index);
    }
  }

  std::vector<Section> sections(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    sections[root_of(index)].nodes.push_back(nodes[index]);
  }
  for (const std::string_view name : outputs) {
    if (const auto maker = makers.extract(name)) {
      sections[root_of(maker.mapped())].outputs.push_back(name);
    }
  }
  std::erase_if(sections, [](const Section& section) { return section.nodes.empty(); });
  return sections;
}

}  // namespace ringlet::onnx
