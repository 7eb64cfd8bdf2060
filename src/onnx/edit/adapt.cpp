#include "onnx/edit/adapt.hpp"

#include <algorithm>

#include "onnx/edit/baked_extents.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/edit/facts.hpp"
#include "onnx/import/callback.hpp"
#include "onnx/proto/fields.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/wire.hpp"
#include "onnx/resolve/resolve.hpp"

namespace ringlet::onnx {
namespace {

// Operators --------------------------------------------------------------------------------------

bool is_called(const Function& function, std::string_view domain, std::string_view name) {
  return function.domain == domain && function.name == name;
}

bool is_same_operator(const Function& a, const Function& b) {
  return is_called(a, b.domain, b.name) && a.overload == b.overload;
}

// The caller's definition of an operator comes before the model's own.
void add_operators(Model& model, const Adaptation& adaptation) {
  for (const auto& callback : adaptation.callbacks) {
    std::erase_if(model.functions, [&](const Function& own) {
      return is_called(own, callback->domain, callback->op_type);
    });
  }
  for (const std::string& message : adaptation.functions) {
    Function function = read_function(message);
    std::erase_if(model.functions,
                  [&](const Function& own) { return is_same_operator(own, function); });
    model.functions.push_back(std::move(function));
  }
}

// Outputs ----------------------------------------------------------------------------------------

std::string list_names(const std::vector<ValueInfo>& values) {
  constexpr size_t most_listed = 20;
  std::string names;
  for (const ValueInfo& value : std::span(values).first(std::min(values.size(), most_listed))) {
    names += (names.empty() ? "" : ", ") + quote(value.name);
  }
  return values.size() > most_listed ? names + " and more" : names;
}

[[noreturn]] void refuse_output(const Graph& graph, const std::string& name) {
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) {
        if (!names_defined(body).contains(name)) continue;
        fail(ErrorKind::invalid_input,
             "{} cannot be an output, since it is inside the {} of {}; `watch` shows such values",
             quote(name), attribute.name, node_title(node.op_type, node.name));
      }
    }
  }
  fail(ErrorKind::invalid_input, "the model has no value {} to give; its own outputs are {}",
       quote(name), list_names(graph.outputs));
}

void choose_outputs(Graph& graph, const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, DeclaredType> types;
  for (const auto* declared : {&graph.outputs, &graph.inputs, &graph.inner}) {
    for (const auto& [name, type] : *declared) types.try_emplace(name, type);
  }
  for (const Initializer& initializer : graph.initializers) types.try_emplace(initializer.name);
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) types.try_emplace(name);
  }
  std::vector<ValueInfo> chosen;
  for (const std::string& name : names) {
    if (name.empty() || !types.contains(name)) refuse_output(graph, name);
    chosen.push_back({name, types.at(name)});
  }
  graph.outputs = std::move(chosen);
  std::erase_if(graph.inner,
                [&](const auto& info) { return std::ranges::count(names, info.name); });
  remove_unused(graph);
  const Names read = names_read(graph);
  std::erase_if(graph.initializers, [&](const auto& each) { return !read.contains(each.name); });
  std::erase_if(graph.inputs, [&](const ValueInfo& input) {
    return input.type.kind == DeclaredType::Kind::other && !read.contains(input.name);
  });
}

// Shapes -----------------------------------------------------------------------------------------

void require_default_fits(const Graph& graph, const ValueInfo& input) {
  const auto given = std::ranges::find(graph.initializers, input.name, &Initializer::name);
  const auto fits = [](const Dimension& axis, int64_t extent) {
    return axis.value.value_or(extent) == extent;
  };
  if (given != graph.initializers.end() &&
      !std::ranges::equal(*input.type.shape, given->value.shape, fits)) {
    fail(ErrorKind::invalid_input, "input {} cannot have that shape, since its default is {}",
         quote(input.name), to_string(given->value.shape));
  }
}

// Returns the numbers that the file declared, and that no longer hold.
std::vector<BakedExtent> declare_shapes(Graph& graph, const InputShapes& shapes) {
  std::vector<BakedExtent> baked;
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(graph.inputs, name, &ValueInfo::name);
    if (input == graph.inputs.end()) {
      fail(ErrorKind::invalid_input, "the model has no input {} to give a shape; it takes {}",
           quote(name), list_names(graph.inputs));
    }
    DeclaredType& type = input->type;
    if (type.kind != DeclaredType::Kind::tensor) {
      fail(ErrorKind::invalid_input, "input {} is not a tensor, so it takes no shape", quote(name));
    }
    if (!type.shape) type.shape.emplace(shape.size());
    if (type.shape->size() != shape.size()) {
      fail(ErrorKind::invalid_input, "input {} has {} axes, but its new shape has {}", quote(name),
           type.shape->size(), shape.size());
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dimension& declared = (*type.shape)[axis];
      const Dimension& wanted = shape[axis];
      if (declared.value > 0 && declared.value != wanted.value) {
        baked.push_back({name, axis, *declared.value});
      }
      if (declared.value || wanted.value || !wanted.name.empty()) declared = wanted;
    }
    require_default_fits(graph, *input);
  }
  return baked;
}

// A number that is not proved may be one of the old sizes.
void declare_outputs(Model& model, const Callbacks& callbacks, bool doubts_numbers) {
  Facts facts;
  try {
    facts = learn_facts(model, /*strict=*/false, callbacks);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;  // Loading reports that.
  }
  for (auto& [name, type] : model.graph.outputs) {
    const DeclaredType& proved = facts[name].type;
    if (type.kind == DeclaredType::Kind::undeclared) type = proved;
    if (type.is_map()) continue;
    if (proved.shape && (!type.shape || type.shape->size() != proved.shape->size())) {
      type.shape = proved.shape;
    }
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      const Dimension known = proved.shape ? (*proved.shape)[axis] : Dimension();
      Dimension& declared = (*type.shape)[axis];
      if (known.value || !known.name.empty() || (doubts_numbers && declared.value))
        declared = known;
    }
  }
}

}  // namespace

// The reader takes only whole models.
Function read_function(const std::string& message) {
  wire::Writer model;
  model.integer(proto::model::ir_version, 1);
  model.bytes(proto::model::graph, "");
  model.bytes(proto::model::function, message);
  try {
    Function function = read_model(Bytes::of(model.finish()), {}).functions.at(0);
    if (!function.name.empty() && !function.outputs.empty()) return function;
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "cannot read the FunctionProto: {}", error.what());
  }
  fail(ErrorKind::invalid_input, "the data is not a FunctionProto with a name and outputs");
}

void Adaptation::add_function(std::string message) {
  const Function added = read_function(message);
  std::erase_if(functions,
                [&](const auto& each) { return is_same_operator(read_function(each), added); });
  std::erase_if(callbacks,
                [&](const auto& each) { return is_called(added, each->domain, each->op_type); });
  functions.push_back(std::move(message));
}

void Adaptation::add_callback(std::shared_ptr<const Callback> callback) {
  std::erase_if(functions, [&](const auto& each) {
    return is_called(read_function(each), callback->domain, callback->op_type);
  });
  std::erase_if(callbacks, [&](const auto& each) {
    return each->domain == callback->domain && each->op_type == callback->op_type;
  });
  callbacks.push_back(std::move(callback));
}

void adapt(Model& model, const Adaptation& adaptation, Repairs& repairs) {
  add_operators(model, adaptation);
  resolve(model, repairs);
  if (adaptation.outputs.empty() && adaptation.shapes.empty()) return;

  Graph& graph = model.graph;
  Repairs noted(/*strict=*/false);
  unlist_weights(model);
  const std::vector<BakedExtent> baked = declare_shapes(graph, adaptation.shapes);
  if (!adaptation.outputs.empty()) {
    choose_outputs(graph, adaptation.outputs);
    resolve(model, noted);
  }
  try {
    if (!baked.empty()) {
      free_baked_extents(graph, baked, adaptation.callbacks);
      resolve(model, noted);
    }
    declare_outputs(model, adaptation.callbacks, !baked.empty());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_model || adaptation.shapes.empty()) throw;
    throw Error(ErrorKind::invalid_input, "the model does not fit the new shapes: " + error.cause(),
                error.traceback());
  }
}

}  // namespace ringlet::onnx
