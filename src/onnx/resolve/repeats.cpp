#include "onnx/resolve/repeats.hpp"

#include <algorithm>
#include <unordered_map>

#include "onnx/edit/editing.hpp"

namespace ringlet::onnx {

void drop_repeated_constants(Graph& graph, const Place& place, Repairs& repairs) {
  const auto is_constant = [](const Node& node) {
    return is_op(node, "Constant") && node.outputs.size() == 1;
  };
  std::unordered_map<std::string, int64_t> counts;
  std::string repeated;
  const auto count = [&](const std::string& name) {
    if (!name.empty() && ++counts[name] > 1 && repeated.empty()) repeated = name;
  };
  for (const Initializer& initializer : graph.initializers) count(initializer.name);
  for (const Node& node : graph.nodes) {
    if (is_constant(node)) count(node.outputs[0]);
  }
  if (repeated.empty()) return;

  repairs.note(Repair::repeated_constant,
               fmt::format("the constant {} is written more than once", quote(repeated)),
               place.traceback());
  std::erase_if(graph.initializers, [&](const auto& each) { return --counts[each.name] > 0; });
  // A Constant reads nothing, so the one that stays can go ahead of the others' readers.
  std::erase_if(graph.nodes, [&](const Node& node) {
    return is_constant(node) && --counts[node.outputs[0]] > 0;
  });
  std::ranges::stable_partition(graph.nodes, is_constant);
}

}  // namespace ringlet::onnx
