// The pieces of a graph that are imported on their own: into both branches of a fork, or deferred.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "onnx/model.hpp"

namespace ringlet::onnx {

using NodeList = std::span<const Node* const>;  // In running order.
using NameList = std::span<const std::string_view>;

struct Section {
  std::vector<const Node*> nodes;
  std::vector<std::string_view> outputs;
};

Section section_of(const Graph& graph);

// Groups the nodes so that no group reads what another makes, and gives each the outputs that it
// makes. They come in the order of their first nodes.
std::vector<Section> independent_sections(NodeList nodes, NameList outputs);

}  // namespace ringlet::onnx
