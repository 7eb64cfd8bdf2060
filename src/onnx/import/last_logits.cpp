#include "onnx/import/last_logits.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"

namespace ringlet::onnx {

bool keep_last_logits(Graph& graph) {
  const std::string logits = "logits";
  const auto is_logits = [&](const ValueInfo& value) { return value.name == logits; };
  const auto output = std::ranges::find_if(graph.outputs, is_logits);
  if (output == graph.outputs.end() || !output->type.shape || output->type.shape->size() != 3 ||
      std::ranges::any_of(graph.inputs, is_logits)) {
    return false;
  }
  std::string all = "all_logits";
  for (const Names taken = names_defined(graph); taken.contains(all);) all += '_';
  rename_values(graph, {{logits, all}});
  output->name = logits;
  output->type.shape->at(1) = {1};
  const auto list = [](std::string name, int64_t value) {
    return Attribute{.name = std::move(name),
                     .kind = Attribute::Kind::integer,
                     .is_list = true,
                     .integers = {value}};
  };
  graph.nodes.push_back(
      {.op_type = "Slice",
       .name = "last_logits",
       .inputs = {all},
       .outputs = {logits},
       .attributes = {list("axes", 1), list("starts", -1), list("ends", INT64_MAX)},
       .opset = 1});
  return true;
}

}  // namespace ringlet::onnx
