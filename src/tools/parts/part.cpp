#include "tools/parts/part.hpp"

#include <algorithm>

#include "api/inputs.hpp"
#include "onnx/import/op.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/resolve/resolve.hpp"

namespace ringlet::tools {
namespace {

using TypeKind = onnx::DeclaredType::Kind;

// A default is a weight like any other, unless it is replaced.
void settle_defaults(onnx::Graph& graph, const NamedData& given) {
  std::erase_if(graph.inputs, [&](const auto& input) { return !given.contains(input.name); });
  std::erase_if(graph.initializers, [&](const auto& each) { return given.contains(each.name); });
}

bool fits_shape(const std::vector<onnx::Dimension>& shape, const Tensor& tensor) {
  return std::ranges::equal(shape, tensor.shape, [](const onnx::Dimension& axis, int64_t extent) {
    return axis.value.value_or(extent) == extent;
  });
}

// ONNX Runtime cannot be given one.
bool is_empty_sequence(const Datum& value, const onnx::DeclaredType& type) {
  return value.kind == Datum::Kind::sequence && value.tensors.empty() && !type.is_optional;
}

onnx::Node empty_sequence_node(const std::string& name, DType dtype) {
  const int64_t number = static_cast<int>(dtype == DType::undefined ? DType::f32 : dtype);
  return {.op_type = "SequenceEmpty",
          .outputs = {name},
          .attributes = {
              {.name = "dtype", .kind = onnx::Attribute::Kind::integer, .integers = {number}}}};
}

}  // namespace

Engine ringlet_engine(Options options) {
  options.strict = false;
  options.last_logits = false;
  options.adaptation = {.callbacks = options.adaptation.callbacks};
  options.cache.clear();
  if (options.ranges) options.calibration.clear();
  return [options](onnx::Model source) -> Runner {
    return [model = Model(std::move(source), options)](auto inputs, auto& control) {
      return model.run(inputs, control);
    };
  };
}

Example example_of(const Model& model, std::span<const Datum> inputs) {
  Example example{model.source()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs().at(i);
    const Datum value = check_input(port, inputs[i]).value_or(inputs[i]);
    if (value.kind != Datum::Kind::absent || !port.has_default) example.inputs[port.name] = value;
  }
  return example;
}

Subject::Subject(Example example, Unused unused)
    : values(std::move(example.inputs)), model_(std::move(example.model)) {
  onnx::Repairs repairs(/*strict=*/false);
  onnx::resolve(model_, repairs);
  onnx::unlist_weights(model_);
  settle_defaults(model_.graph, values);
  if (unused == Unused::dropped) {
    onnx::remove_unused(model_.graph);
    onnx::resolve(model_, repairs);
  }
  try {
    facts_ = onnx::learn_facts(model_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the part at fault fails when it is run.
  }
  for (const auto& [name, fact] : facts_) {
    if (fact.constant) constants_.insert(name);
  }
  onnx::for_each_graph(model_.graph, [&](const onnx::Graph& graph) {
    for (const auto& [name, value] : graph.initializers) {
      values[name] = Datum::of(value);
      constants_.insert(name);
    }
    for (const onnx::ValueInfo& input : graph.inputs) {
      if (!facts_.contains(input.name) || !facts_[input.name].constant)
        constants_.erase(input.name);
    }
    for (const onnx::Node& node : graph.nodes) {
      const auto is_fixed = [&](const auto& name) { return name.empty() || is_constant(name); };
      if (onnx::has_bodies(node) || onnx::draws_noise(node)) continue;
      if (onnx::find_operator(node.domain, node.op_type) == nullptr) continue;  // A callback.
      if (!std::ranges::all_of(node.inputs, is_fixed)) continue;
      constants_.insert(node.outputs.begin(), node.outputs.end());
    }
  });
}

onnx::DeclaredType Subject::type_of(const std::string& name) const {
  const Datum& value = values.at(name);
  onnx::DeclaredType type{TypeKind::tensor};
  if (const auto fact = facts_.find(name); fact != facts_.end()) type = fact->second.type;
  if (type.is_map()) return type;
  if (value.kind == Datum::Kind::absent) type.is_optional = true;
  if (value.kind == Datum::Kind::sequence) type.kind = TypeKind::sequence;
  for (const Tensor& tensor : value.tensors) {
    type.dtype = tensor.dtype;
    if (type.shape && !fits_shape(*type.shape, tensor)) type.shape.reset();
  }
  if (value.kind == Datum::Kind::tensor && !type.shape) type.shape.emplace(value.tensor().rank());
  if (type.shape) {
    for (onnx::Dimension& axis : *type.shape) axis.name.clear();  // The inputs may belie a name.
  }
  return type;
}

Part::Part(Subject& subject, const Engine& engine, Nodes nodes, std::vector<std::string> outputs)
    : subject_(&subject), engine_(&engine), nodes_(std::move(nodes)), outputs_(std::move(outputs)) {
  onnx::Names met{""};
  for (const onnx::Node* node : nodes_) {
    for (const auto* names : {&node->inputs, &node->captures}) {
      for (const std::string& name : *names) {
        if (!met.insert(name).second) continue;
        (subject.is_constant(name) ? constants_ : inputs_).push_back(name);
      }
    }
    met.insert(node->outputs.begin(), node->outputs.end());
  }
}

Example Part::extract() const {
  const onnx::Model& whole = subject_->model();
  Example example{{.ir_version = whole.ir_version, .producer = "ringlet", .opsets = whole.opsets}};
  onnx::Graph& graph = example.model.graph;
  graph.name = "part";
  for (const auto* names : {&constants_, &inputs_}) {
    for (const std::string& name : *names) {
      const Datum& value = subject_->values.at(name);
      const onnx::DeclaredType type = subject_->type_of(name);
      if (names == &constants_ && value.kind == Datum::Kind::tensor && !type.is_optional) {
        graph.initializers.push_back({name, value.tensor()});
      } else if (is_empty_sequence(value, type)) {
        graph.nodes.push_back(empty_sequence_node(name, type.dtype));
      } else {
        graph.inputs.push_back({name, type});
        example.inputs[name] = value;
      }
    }
  }
  for (const onnx::Node* node : nodes_) graph.nodes.push_back(*node);
  for (const std::string& name : outputs_) graph.outputs.push_back({name});
  onnx::import_used_domains(example.model);
  return example;
}

std::vector<Datum> Part::run(const RunControl& control) {
  if (outputs_.empty()) return {};
  std::string key;
  for (const std::string& name : inputs_) {
    const onnx::DeclaredType type = subject_->type_of(name);
    key += is_empty_sequence(subject_->values.at(name), type) ? "" : write_declared_type(type);
    key += '\xff';
  }
  auto found = runners_.find(key);
  if (found == runners_.end()) {
    onnx::Model model = extract().model;
    std::vector<onnx::ValueInfo> ports = model.graph.inputs;
    Runner run_on_values = [subject = subject_, ports = std::move(ports),
                            runner = (*engine_)(std::move(model))](auto, auto& its_control) {
      std::vector<Datum> inputs;
      for (const onnx::ValueInfo& port : ports) inputs.push_back(subject->values.at(port.name));
      return runner(inputs, its_control);
    };
    found = runners_.emplace(key, std::move(run_on_values)).first;
  }
  return found->second({}, control);
}

void Part::run_and_keep(const RunControl& control) {
  std::vector<Datum> results = run(control);
  for (size_t i = 0; i < results.size(); ++i) subject_->values[outputs_[i]] = std::move(results[i]);
}

Part whole_graph(Subject& subject, const Engine& engine, const onnx::Graph& graph) {
  Part::Nodes nodes;
  onnx::Names made;
  for (const onnx::Node& node : graph.nodes) {
    nodes.push_back(&node);
    made.insert(node.outputs.begin(), node.outputs.end());
  }
  std::vector<std::string> outputs;
  for (const onnx::ValueInfo& output : graph.outputs) {
    if (made.erase(output.name) > 0) outputs.push_back(output.name);
  }
  return {subject, engine, std::move(nodes), std::move(outputs)};
}

std::vector<Datum> run_whole(Subject& subject, const Engine& engine, const RunControl& control) {
  whole_graph(subject, engine, subject.graph()).run_and_keep(control);
  std::vector<Datum> outputs;
  for (const auto& output : subject.graph().outputs)
    outputs.push_back(subject.values.at(output.name));
  return outputs;
}

}  // namespace ringlet::tools
