#include "onnx/import/placeholders.hpp"

#include <algorithm>
#include <map>

#include "onnx/edit/editing.hpp"

namespace ringlet::onnx {
namespace {

class PlaceholderFlags {
 public:
  explicit PlaceholderFlags(Graph& main) : main_(main) {
    for_each_graph(main, [&](Graph& graph) {
      for (const auto& [name, value] : graph.initializers) {
        if (value.size() == 0) empty_constants_.insert(name);
      }
      for (Node& node : graph.nodes) note(node, graph);
    });
    for (const ValueInfo& input : main.inputs) empty_constants_.erase(input.name);  // A default.
  }

  // The name of the flag for a value that `graph` returns, or an empty one if it needs none.
  std::string flag_of(std::string value, Graph& graph) {
    for (auto from = sources_.find(value); from != sources_.end(); from = sources_.find(value)) {
      value = from->second;
    }
    if (empty_constants_.contains(value)) return &graph == &main_ ? "" : constant(1, graph);
    const auto found = ifs_.find(value);
    if (found == ifs_.end() || found->second.second != &graph) return "";
    return flag_of_if(*found->second.first, value);
  }

 private:
  void note(Node& node, Graph& graph) {
    if (node.outputs.empty()) return;
    if ((is_op(node, "Identity") || is_op(node, "Cast")) && !node.inputs.empty()) {
      if (!node.outputs[0].empty()) sources_[node.outputs[0]] = node.inputs[0];
    } else if (is_op(node, "Constant")) {
      const Attribute* value = node.attribute("value");
      if (value != nullptr && value->tensors.size() == 1 && value->tensors[0].size() == 0) {
        empty_constants_.insert(node.outputs[0]);
      }
    } else if (is_op(node, "If") && is_well_formed(node)) {
      for (const std::string& output : node.outputs) ifs_[output] = {&node, &graph};
    }
  }

  // The importer says what is wrong with any other.
  static bool is_well_formed(const Node& node) {
    return std::ranges::all_of(std::array{"then_branch", "else_branch"}, [&](const char* name) {
      const Attribute* branch = node.attribute(name);
      return branch != nullptr && branch->graphs.size() == 1 &&
             branch->graphs[0].outputs.size() == node.outputs.size();
    });
  }

  // Outputs that are placeholders together share one flag.
  std::string flag_of_if(Node& node, const std::string& output) {
    const size_t index = std::ranges::find(node.outputs, output) - node.outputs.begin();
    const std::array branches{&body_of(node, "then_branch"), &body_of(node, "else_branch")};
    std::array<std::string, 2> inner;
    for (const int i : {0, 1}) inner[i] = flag_of(branches[i]->outputs[index].name, *branches[i]);
    if (inner[0].empty() && inner[1].empty()) return "";
    std::string& flag = if_flags_[inner];
    if (!flag.empty()) return flag;
    for (const int i : {0, 1}) {
      branches[i]->outputs.push_back({inner[i].empty() ? constant(0, *branches[i]) : inner[i]});
    }
    return flag = node.outputs.emplace_back(fresh_name());
  }

  const std::string& constant(int64_t value, Graph& graph) {
    std::string& name = constants_[{&graph, value}];
    if (name.empty()) {
      name = fresh_name();
      graph.initializers.push_back({name, Tensor::of<int64_t>({}, {value})});
    }
    return name;
  }

  std::string fresh_name() {
    if (names_.empty()) names_ = names_defined(main_);
    while (true) {
      std::string name = "is_placeholder_" + std::to_string(++serial_);
      if (!names_.contains(name)) return name;
    }
  }

  Graph& main_;
  Names empty_constants_;
  Renames sources_;  // What each Identity or Cast reads.
  std::unordered_map<std::string, std::pair<Node*, Graph*>> ifs_;  // By each of their outputs.
  std::map<std::array<std::string, 2>, std::string> if_flags_;     // By the branches' flags.
  std::map<std::pair<const Graph*, int64_t>, std::string> constants_;
  Names names_;
  int64_t serial_ = 0;
};

}  // namespace

Dims flag_placeholders(Graph& graph) {
  PlaceholderFlags flags(graph);
  Dims positions(graph.outputs.size(), -1);
  std::map<std::string, int64_t> added;
  for (size_t output = 0; output < positions.size(); ++output) {
    const std::string flag = flags.flag_of(graph.outputs[output].name, graph);
    if (flag.empty()) continue;
    const auto [entry, is_new] = added.try_emplace(flag, std::ssize(graph.outputs));
    if (is_new) graph.outputs.push_back({flag});
    positions[output] = entry->second;
  }
  return positions;
}

}  // namespace ringlet::onnx
