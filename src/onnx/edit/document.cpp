#include "onnx/edit/document.hpp"

#include <algorithm>
#include <functional>
#include <ranges>

#include "onnx/edit/editing.hpp"
#include "onnx/proto/fields.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/wire.hpp"
#include "onnx/resolve/scopes.hpp"

namespace ringlet::onnx {
namespace {

using Messages = std::vector<std::string_view>;

Messages all_of_field(std::string_view message, std::initializer_list<int> numbers) {
  Messages found;
  for (const wire::Field& field : wire::Fields(message)) {
    if (std::ranges::count(numbers, field.number) > 0) found.push_back(field.bytes());
  }
  return found;
}

std::string_view last_of_field(std::string_view message, int number) {
  const Messages found = all_of_field(message, {number});
  return found.empty() ? std::string_view() : found.back();
}

// A copy of the message without some of its fields, for their replacements to be added to.
wire::Writer without(std::string_view message, std::initializer_list<int> numbers) {
  wire::Writer out;
  for (const wire::Field& field : wire::Fields(message)) {
    if (std::ranges::count(numbers, field.number) == 0) out.copy(field);
  }
  return out;
}

std::string replacing(std::string_view message, int number, std::string_view content) {
  wire::Writer out = without(message, {number});
  out.bytes(number, content);
  return out.finish();
}

// Reading ----------------------------------------------------------------------------------------

void require_whole(const Messages& messages, size_t count) {
  if (messages.size() == count) return;
  fail(ErrorKind::unsupported, "a graph is split over several messages, so it cannot be edited");
}

// Gives each graph and node its message, while they are still in the file's order.
void attach_messages(Graph& graph, std::string_view message) {
  graph.message = message;
  const Messages nodes = all_of_field(message, {proto::graph::node});
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    node.message = nodes[i];
    const Messages attributes = all_of_field(node.message, {proto::node::attribute});
    for (size_t k = 0; k < attributes.size(); ++k) {
      Attribute& attribute = node.attributes[k];
      if (attribute.graphs.empty()) continue;
      const Messages bodies = all_of_field(
          attributes[k], {attribute.is_list ? proto::attribute::graphs : proto::attribute::graph});
      require_whole(bodies, attribute.graphs.size());
      for (size_t b = 0; b < bodies.size(); ++b) attach_messages(attribute.graphs[b], bodies[b]);
    }
  }
}

// Writing ----------------------------------------------------------------------------------------

// An axis keeps its denotation, unless the rank has changed.
std::string shape_over(std::string_view original, const std::vector<Dimension>& shape) {
  Messages axes = all_of_field(original, {proto::shape::dimension});
  if (axes.size() != shape.size()) axes.assign(shape.size(), {});
  wire::Writer out;
  for (size_t i = 0; i < shape.size(); ++i) {
    wire::Writer axis = without(axes[i], {proto::dimension::value, proto::dimension::name});
    if (shape[i].value) axis.integer(proto::dimension::value, *shape[i].value);
    if (!shape[i].value && !shape[i].name.empty())
      axis.bytes(proto::dimension::name, shape[i].name);
    out.bytes(proto::shape::dimension, axis.finish());
  }
  return out.finish();
}

// The original is of the same kind.
std::string type_over(std::string_view original, DeclaredType type) {
  namespace content = proto::type_content;
  if (type.is_optional || type.kind == DeclaredType::Kind::sequence) {
    const int container = type.is_optional ? proto::type::optional : proto::type::sequence;
    if (!std::exchange(type.is_optional, false)) type.kind = DeclaredType::Kind::tensor;
    const std::string_view outer = last_of_field(original, container);
    const std::string element = type_over(last_of_field(outer, content::element), type);
    return replacing(original, container, replacing(outer, content::element, element));
  }
  const std::string_view tensor = last_of_field(original, proto::type::tensor);
  wire::Writer out = without(tensor, {content::element, content::shape});
  out.integer(content::element, static_cast<int>(type.dtype));
  if (type.shape) {
    out.bytes(content::shape, shape_over(last_of_field(tensor, content::shape), *type.shape));
  }
  return replacing(original, proto::type::tensor, out.finish());
}

std::string declaration_over(std::string_view original, const ValueInfo& info) {
  using Kind = DeclaredType::Kind;
  std::string named = replacing(original, proto::value_info::name, info.name);
  if (info.type.kind == Kind::other || info.type.kind == Kind::undeclared) return named;
  const DeclaredType old = read_declaration(original).type;
  if (info.type.is_map()) {
    return old.is_map() ? named
                        : replacing(named, proto::value_info::type, write_declared_type(info.type));
  }
  const bool is_alike = old.kind == info.type.kind && old.is_optional == info.type.is_optional;
  const std::string_view type = is_alike ? last_of_field(original, proto::value_info::type) : "";
  return replacing(named, proto::value_info::type, type_over(type, info.type));
}

std::string_view name_of_initializer(std::string_view message, bool is_sparse) {
  return last_of_field(is_sparse ? last_of_field(message, proto::sparse_tensor::values) : message,
                       proto::tensor::name);
}

struct WrittenInitializer {
  std::string_view message;
  bool is_sparse;
};

std::vector<WrittenInitializer> initializers_in(std::string_view graph) {
  std::vector<WrittenInitializer> found;
  for (const wire::Field& field : wire::Fields(graph)) {
    const bool is_sparse = field.number == proto::graph::sparse_initializer;
    if (is_sparse || field.number == proto::graph::initializer)
      found.push_back({field.bytes(), is_sparse});
  }
  return found;
}

std::string renamed_initializer(std::string_view message, bool is_sparse, std::string_view name) {
  if (!is_sparse) return replacing(message, proto::tensor::name, name);
  const std::string_view values = last_of_field(message, proto::sparse_tensor::values);
  return replacing(message, proto::sparse_tensor::values, renamed_initializer(values, false, name));
}

}  // namespace

Document::Document(Bytes bytes, ExternalData& external, const std::string& subject,
                   Changes& changes)
    : model(read_model(bytes, external, subject)), bytes_(std::move(bytes)) {
  try {
    const Messages graphs = all_of_field(bytes_.view, {proto::model::graph});
    require_whole(graphs, 1);
    attach_messages(model.graph, graphs[0]);
    Repairs repairs(/*strict=*/false);
    resolve_scopes(model.graph, model.opsets, repairs);
    for_each_graph(model.graph, [&](Graph& graph) { adopt(graph, changes); });
  } catch (const wire::Malformed&) {
    fail(ErrorKind::invalid_model, "{} is corrupt: it is not a well-formed ONNX model", subject);
  }
}

// Files each message under its value's new name. Only the nodes have changed their order.
void Document::adopt(Graph& graph, Changes& changes) {
  std::unordered_map<std::string_view, std::string_view> new_names;
  const auto define = [&](std::string_view old_name, const std::string& name) -> Originals& {
    if (new_names.emplace(old_name, name).second && old_name != name) ++changes.renamed_values;
    return originals_[name];
  };
  const Messages inputs = all_of_field(graph.message, {proto::graph::input});
  for (size_t i = 0; i < inputs.size(); ++i) {
    define(last_of_field(inputs[i], proto::value_info::name), graph.inputs[i].name).input =
        inputs[i];
  }
  std::unordered_set<std::string_view> met;
  for (Node& node : graph.nodes) {
    node.name = last_of_field(node.message, proto::node::name);  // Resolving names them all.
    const Messages outputs = all_of_field(node.message, {proto::node::output});
    for (size_t i = 0; i < outputs.size(); ++i) define(outputs[i], node.outputs[i]);
    met.insert(outputs.begin(), outputs.end());
  }
  changes.repeated_constants +=
      std::ssize(all_of_field(graph.message, {proto::graph::node})) - std::ssize(graph.nodes);
  // Backwards, since it is the last of a name that has stayed.
  auto initializer = graph.initializers.rbegin();
  const std::vector<WrittenInitializer> written = initializers_in(graph.message);
  for (const auto& [message, is_sparse] : std::views::reverse(written)) {
    const std::string_view name = name_of_initializer(message, is_sparse);
    if (name.empty() || met.insert(name).second) {
      Originals& originals = define(name, initializer->name);
      originals.initializer = message;
      originals.is_sparse = is_sparse;
      originals.value = (initializer++)->value;
    } else {
      ++changes.repeated_constants;
    }
  }
  const Messages outputs = all_of_field(graph.message, {proto::graph::output});
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::string_view& original = originals_[graph.outputs[i].name].output;
    if (original.empty()) original = outputs[i];
  }
  for (const std::string_view message : all_of_field(graph.message, {proto::graph::inner})) {
    ValueInfo info = read_declaration(message);
    const auto found = new_names.find(info.name);
    if (found == new_names.end()) continue;
    info.name = found->second;
    originals_[info.name].inner = message;
    graph.inner.push_back(std::move(info));
  }
  const auto address = [](const Node& node) { return node.message.data(); };
  if (!std::ranges::is_sorted(graph.nodes, std::less(), address)) ++changes.sorted_graphs;
}

const Document::Originals& Document::originals_of(const std::string& name) const {
  static const Originals none;
  const auto found = originals_.find(name);
  return found != originals_.end() ? found->second : none;
}

std::string Document::write() const {
  namespace field = proto::model;
  const int functions = model.functions.empty() ? field::function : 0;
  wire::Writer out = without(bytes_.view, {field::ir_version, field::graph, functions});
  const size_t imported = all_of_field(bytes_.view, {field::opset}).size();
  for (const auto& [domain, version] : std::span(model.opsets).subspan(imported)) {
    wire::Writer opset;
    opset.bytes(proto::opset::domain, domain);
    opset.integer(proto::opset::version, version);
    out.bytes(field::opset, opset.finish());
  }
  out.bytes(field::graph, write(model.graph));
  wire::Writer first;  // Tools tell an ONNX file by it.
  first.integer(field::ir_version, model.ir_version);
  return first.finish() + out.finish();
}

std::string Document::write(const Graph& graph) const {
  namespace field = proto::graph;
  wire::Writer out =
      without(graph.message, {field::node, field::name, field::initializer, field::input,
                              field::output, field::inner, field::sparse_initializer});
  for (const Node& node : graph.nodes) out.bytes(field::node, write(node));
  out.bytes(field::name, graph.name);
  Names defined;
  for (const Initializer& initializer : graph.initializers) {
    defined.insert(initializer.name);
    const Originals& old = originals_of(initializer.name);
    if (old.initializer.empty() || old.value.data != initializer.value.data) {
      out.bytes(field::initializer, write_initializer(initializer));
    } else {
      out.bytes(old.is_sparse ? field::sparse_initializer : field::initializer,
                renamed_initializer(old.initializer, old.is_sparse, initializer.name));
    }
  }
  for (const ValueInfo& info : graph.inputs) {
    defined.insert(info.name);
    out.bytes(field::input, declaration_over(originals_of(info.name).input, info));
  }
  for (const ValueInfo& info : graph.outputs) {
    out.bytes(field::output, declaration_over(originals_of(info.name).output, info));
  }
  for (const Node& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());
  for (const ValueInfo& info : graph.inner) {
    if (!defined.contains(info.name)) continue;
    out.bytes(field::inner, declaration_over(originals_of(info.name).inner, info));
  }
  return out.finish();
}

std::string Document::write(const Node& node) const {
  namespace field = proto::node;
  const bool is_renamed = node.name != last_of_field(node.message, field::name);
  wire::Writer out = without(
      node.message, {field::input, field::output, field::attribute, is_renamed ? field::name : 0});
  for (const std::string& name : node.inputs) out.bytes(field::input, name);
  for (const std::string& name : node.outputs) out.bytes(field::output, name);
  if (is_renamed) out.bytes(field::name, node.name);
  if (node.message.empty()) {
    out.bytes(field::op_type, node.op_type);
    if (!node.domain.empty()) out.bytes(field::domain, node.domain);
  }
  std::unordered_map<std::string_view, std::string_view> originals;
  for (const std::string_view message : all_of_field(node.message, {field::attribute})) {
    originals.emplace(last_of_field(message, proto::attribute::name), message);
  }
  for (const Attribute& attribute : node.attributes) {
    out.bytes(field::attribute, write(attribute, originals[attribute.name]));
  }
  return out.finish();
}

std::string Document::write(const Attribute& attribute, std::string_view original) const {
  if (original.empty()) return write_attribute(attribute);
  if (attribute.graphs.empty()) return std::string(original);
  const int number = attribute.is_list ? proto::attribute::graphs : proto::attribute::graph;
  wire::Writer out = without(original, {number});
  for (const Graph& body : attribute.graphs) out.bytes(number, write(body));
  return out.finish();
}

}  // namespace ringlet::onnx
