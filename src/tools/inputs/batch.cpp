// The declared shapes suggest which axes are the batch. The model is then imported with one symbol
// for those, and ir/analysis/batch.hpp decides.
#include "tools/inputs/batch.hpp"

#include <algorithm>
#include <map>

#include "ir/analysis/batch.hpp"
#include "onnx/import/import.hpp"
#include "onnx/import/last_logits.hpp"
#include "onnx/resolve/resolve.hpp"
#include "support/budget.hpp"

namespace ringlet::tools {
namespace {

using BatchAxes = std::vector<ir::LaneAxis>;  // One for each port.

constexpr size_t max_batch_guesses = 3;  // Each costs an import.

// The first free axis of each input that the predicate accepts.
BatchAxes first_free_axes(const Model& model,
                          const std::function<bool(const onnx::Dimension&)>& accepts) {
  BatchAxes axes;
  for (const Port& port : model.inputs()) {
    ir::LaneAxis& found = axes.emplace_back();
    if (port.has_default || !port.type.shape || !onnx::type_of(port.type).is_plain()) continue;
    for (int axis = 0; !found && axis < std::ssize(*port.type.shape); ++axis) {
      const onnx::Dimension& each = (*port.type.shape)[axis];
      if (each.value.value_or(0) <= 0 && accepts(each)) found = axis;
    }
  }
  return axes;
}

// The axes that are called a batch, then the first free ones, and then those of each other name.
std::vector<BatchAxes> guess_batch_axes(const Model& model) {
  std::vector<BatchAxes> guesses;
  const auto guess = [&](const auto& accepts) {
    const BatchAxes axes = first_free_axes(model, accepts);
    const bool has_any = std::ranges::any_of(axes, &ir::LaneAxis::has_value);
    if (has_any && std::ranges::count(guesses, axes) == 0) guesses.push_back(axes);
  };
  guess([](const onnx::Dimension& axis) { return axis.name.starts_with("batch"); });
  guess([](const onnx::Dimension& /*axis*/) { return true; });
  for (const Port& port : model.inputs()) {
    if (!port.type.shape) continue;
    for (const onnx::Dimension& named : *port.type.shape) {
      if (guesses.size() == max_batch_guesses) return guesses;
      guess([&](const onnx::Dimension& axis) { return axis.name == named.name; });
    }
  }
  return guesses;
}

ir::BatchLanes prove_batch(const Model& model, const onnx::Graph& graph, const BatchAxes& axes) {
  constexpr ir::Range not_empty{1, ir::longest_axis};
  const ir::Extent rows = ir::Extent::symbol(not_empty);
  std::map<std::string, ir::Extent> named;
  std::map<std::string_view, const Tensor*> defaults;
  for (const auto& [name, value] : graph.initializers) defaults[name] = &value;

  std::vector<onnx::KnownInput> inputs;
  for (const onnx::ValueInfo& input : graph.inputs) {
    if (const auto found = defaults.find(input.name); found != defaults.end()) {
      inputs.push_back({ir::Type::any(), *found->second});
      continue;
    }
    const size_t index = model.input_index(input.name);
    const onnx::DeclaredType& declared = model.inputs()[index].type;
    ir::Type type = onnx::type_of(declared);
    for (int axis = 0; type.is_plain() && axis < std::ssize(type.shape); ++axis) {
      if (type.shape[axis] != ir::Extent::varying()) continue;
      const std::string& name = declared.shape->at(axis).name;
      ir::Extent extent = axis == axes[index] ? rows : ir::Extent::symbol(not_empty);
      if (extent != rows && !name.empty()) extent = named.emplace(name, extent).first->second;
      type.shape[axis] = extent;
    }
    inputs.push_back({std::move(type)});
  }
  const Budget budget = Budget::for_compiling();
  onnx::Repairs repairs(false);
  const onnx::ImportOptions options{.may_assume = false,
                                    .callbacks = model.options().adaptation.callbacks};
  return ir::find_batch_lanes(*onnx::import_graph(graph, inputs, repairs, options), rows);
}

onnx::Graph graph_as_loaded(const Model& model) {
  onnx::Model source = model.source();
  onnx::Repairs repairs(false);
  onnx::resolve(source, repairs);
  if (model.options().last_logits) onnx::keep_last_logits(source.graph);
  return std::move(source.graph);
}

Json batch_axes_as_json(const BatchAxes& axes) {
  Json list = Json::array();
  for (const ir::LaneAxis axis : axes) list.push(axis ? Json(*axis) : Json());
  return list;
}

}  // namespace

Json find_batch(const Model& model) {
  const std::vector<BatchAxes> guesses = guess_batch_axes(model);
  if (guesses.empty()) return Json::object({{"obstacle", "no input has a free axis"}});
  const onnx::Graph graph = graph_as_loaded(model);
  std::string obstacle;  // To the likeliest guess.
  for (const BatchAxes& axes : guesses) {
    ir::BatchLanes lanes;
    try {
      lanes = prove_batch(model, graph, axes);
    } catch (const Error& error) {
      lanes.obstacle = error.cause();
    }
    if (lanes.obstacle.empty()) {
      return Json::object(
          {{"inputs", batch_axes_as_json(axes)}, {"outputs", batch_axes_as_json(lanes.outputs)}});
    }
    if (obstacle.empty()) obstacle = lanes.obstacle;
  }
  return Json::object({{"obstacle", obstacle}});
}

}  // namespace ringlet::tools
