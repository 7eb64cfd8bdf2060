// Reads a model, or one of its test values, from protobuf messages.
#include <algorithm>

#include "onnx/proto/fields.hpp"
#include "onnx/proto/file_kind.hpp"
#include "onnx/proto/maps.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/tensor.hpp"
#include "onnx/proto/wire.hpp"
#include "onnx/resolve/place.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

using wire::Field;
using wire::Fields;

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

// A field that is not repeated may still be written twice. Of a string or a number the last counts.
std::string_view find_text(std::string_view message, int number) {
  std::string_view text;
  for (const Field& field : Fields(message)) {
    if (field.number == number) text = field.bytes();
  }
  return text;
}

// Of a message, the parts are merged.
std::optional<Bytes> find_message(const Bytes& message, int number) {
  std::vector<std::string_view> parts;
  for (const Field& field : Fields(message.view)) {
    if (field.number == number) parts.push_back(field.bytes());
  }
  if (parts.empty()) return std::nullopt;
  if (parts.size() == 1) return Bytes{parts[0], message.owner};
  std::string merged;
  for (const std::string_view part : parts) merged += part;
  return Bytes::of(std::move(merged));
}

Opset read_opset(std::string_view message) {
  Opset opset;
  for (const Field& field : Fields(message)) {
    if (field.number == proto::opset::domain) opset.domain = canonical_domain(field.bytes());
    if (field.number == proto::opset::version) opset.version = field.integer();
  }
  return opset;
}

// Types ------------------------------------------------------------------------------------------

std::vector<Dimension> read_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (const Field& entry : Fields(message)) {
    if (entry.number != proto::shape::dimension) continue;
    Dimension& dimension = shape.emplace_back();
    for (const Field& field : Fields(entry.bytes())) {
      if (field.number == proto::dimension::name) dimension = {{}, std::string(field.bytes())};
      // Several exporters write -1 for an unknown extent.
      if (field.number == proto::dimension::value) {
        dimension = {field.integer() >= 0 ? std::optional(field.integer()) : std::nullopt};
      }
    }
  }
  return shape;
}

// If the TypeProto is the given kind of container, replaces it by the type of its elements.
bool unwrap(Bytes& type, int container) {
  const auto content = find_message(type, container);
  if (content) type = find_message(*content, proto::type_content::element).value_or(Bytes());
  return content.has_value();
}

// Only a map from integers or strings to tensors is understood, and each value is one element.
DeclaredType read_map_type(const Bytes& map, const DeclaredType& outer) {
  const auto number_in = [](const std::optional<Bytes>& message, int number) {
    DType dtype = DType::undefined;
    for (const Field& field : Fields(message.value_or(Bytes()).view)) {
      if (field.number == number) dtype = dtype_numbered(field.integer());
    }
    return dtype;
  };
  const Bytes value = find_message(map, proto::map_type::value).value_or(Bytes());
  const DType key = number_in(map, proto::map_type::key);
  const DType dtype =
      number_in(find_message(value, proto::type::tensor), proto::type_content::element);
  if (outer.is_optional || dtype == DType::undefined ||
      (key != DType::string && !is_integer(key))) {
    return {DeclaredType::Kind::other};
  }
  const size_t rank = outer.kind == DeclaredType::Kind::sequence ? 2 : 1;
  return {DeclaredType::Kind::sequence, false, dtype, std::vector<Dimension>(rank), key};
}

DeclaredType read_type(Bytes message) {
  using Kind = DeclaredType::Kind;
  DeclaredType type;
  type.is_optional = unwrap(message, proto::type::optional);
  if (unwrap(message, proto::type::sequence)) type.kind = Kind::sequence;
  if (const auto map = find_message(message, proto::type::map)) return read_map_type(*map, type);
  const auto tensor = find_message(message, proto::type::tensor);
  if (!tensor) {
    for (const Field& field : Fields(message.view)) {
      if (field.number != proto::type::denotation) type.kind = Kind::other;
    }
    return type;
  }
  if (type.kind == Kind::undeclared) type.kind = Kind::tensor;
  if (const auto shape = find_message(*tensor, proto::type_content::shape)) {
    type.shape = read_shape(shape->view);
  }
  for (const Field& field : Fields(tensor->view)) {
    if (field.number == proto::type_content::element && field.integer() != 0) {
      type.dtype = dtype_numbered(field.integer());
      if (type.dtype == DType::undefined) type.kind = Kind::other;
    }
  }
  return type;
}

ValueInfo read_value_info(std::string_view message) {
  return {std::string(find_text(message, proto::value_info::name)),
          read_type(find_message({message}, proto::value_info::type).value_or(Bytes()))};
}

// Attributes -------------------------------------------------------------------------------------

// The form that an attribute declares, or in the oldest models the form of what it holds.
proto::AttributeForm form_of(std::string_view attribute) {
  const auto& forms = proto::attribute_forms;
  proto::AttributeForm held = forms[0];
  for (const Field& field : Fields(attribute)) {
    if (field.number == proto::attribute::form) {
      const auto declared = static_cast<uint64_t>(field.integer());
      if (declared > 0 && declared < forms.size()) return forms[declared];
    }
    const auto* form = std::ranges::find(forms, field.number, &proto::AttributeForm::field);
    if (form != forms.end()) held = *form;
  }
  return held;
}

void append_reals(std::vector<float>& reals, const Field& field) {
  const std::string_view values = field.packed(wire::Encoding::fixed32);
  for (size_t offset = 0; offset < values.size(); offset += sizeof(float)) {
    std::memcpy(&reals.emplace_back(), &values[offset], sizeof(float));
  }
}

template <class T>
void keep_last(std::vector<T>& values) {
  if (values.size() > 1) values.erase(values.begin(), values.end() - 1);
  values.resize(1);
}

// Gives a single value that was not written its default, which is how proto3 writers store zero.
void complete_single_value(Attribute& attribute) {
  using enum Attribute::Kind;
  if (attribute.kind == real) keep_last(attribute.reals);
  if (attribute.kind == integer) keep_last(attribute.integers);
  if (attribute.kind == string) keep_last(attribute.strings);
  if (attribute.kind == graph) attribute.graphs.resize(1);
  if (attribute.kind == type) attribute.types.resize(1);
  if (attribute.kind == tensor && attribute.tensors.empty()) {
    fail(ErrorKind::invalid_model, "the attribute {} has no value", quote(attribute.name));
  }
}

// Graphs -----------------------------------------------------------------------------------------

// Those of a graph or a function, whose field for them is `number`, and of their bodies. A node
// takes a hundred times the bytes in memory that it may in a file, so they are counted before any
// is read.
int64_t count_nodes(std::string_view message, int number, int depth = 0) {
  if (depth > limits::on_this_stack(limits::nesting)) return 0;  // Reading refuses it.
  int64_t count = 0;
  for (const Field& node : Fields(message)) {
    if (node.number != number) continue;
    ++count;
    for (const Field& attribute : Fields(node.bytes())) {
      if (attribute.number != proto::node::attribute) continue;
      for (const Field& body : Fields(attribute.bytes())) {
        if (body.number != proto::attribute::graph && body.number != proto::attribute::graphs)
          continue;
        count += count_nodes(body.bytes(), proto::graph::node, depth + 1);
      }
    }
  }
  return count;
}

void require_few_enough_nodes(std::string_view model) {
  int64_t count = 0;
  for (const Field& field : Fields(model)) {
    if (field.number == proto::model::graph)
      count += count_nodes(field.bytes(), proto::graph::node);
    if (field.number == proto::model::function) {
      count += count_nodes(field.bytes(), proto::function::node);
    }
  }
  if (count <= limits::nodes) return;
  fail(ErrorKind::unsupported, "the model has {} nodes, but the limit is {}", count, limits::nodes);
}

class Reader {
 public:
  Reader(const Bytes& file, ExternalData& external)
      : owner_(file.owner),
        external_(external),
        room_for_sparse_(limits::sparse_bytes + limits::weight_growth * std::ssize(file.view)) {}

  Model read_model(std::string_view message) {
    using namespace proto::model;
    require_few_enough_nodes(message);
    Model model;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case ir_version: model.ir_version = field.integer(); break;
        case producer: model.producer = field.bytes(); break;
        case opset: model.opsets.push_back(read_opset(field.bytes())); break;
        case metadata: model.metadata.push_back(read_entry(field.bytes())); break;
        case function: model.functions.push_back(read_function(field.bytes())); break;
        case graph: read_graph(field.bytes(), model.graph, {}); break;
        default: break;
      }
    }
    return model;
  }

 private:
  Function read_function(std::string_view message) {
    using namespace proto::function;
    Function function;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case name: function.name = field.bytes(); break;
        case domain: function.domain = canonical_domain(field.bytes()); break;
        case overload: function.overload = field.bytes(); break;
        case input: function.inputs.emplace_back(field.bytes()); break;
        case output: function.outputs.emplace_back(field.bytes()); break;
        case opset: function.opsets.push_back(read_opset(field.bytes())); break;
        case node: read_node(field.bytes(), function.nodes.emplace_back(), {}); break;
        case default_attribute:
          read_attribute(field.bytes(), function.defaults.emplace_back(), {});
          break;
        default: break;
      }
    }
    return function;
  }

  void read_graph(std::string_view message, Graph& graph, const Place& place) {
    using namespace proto::graph;
    size_t count = 0;
    for (const Field& field : Fields(message)) count += field.number == node ? 1 : 0;
    if (graph.nodes.empty()) graph.nodes.reserve(count);
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case name: graph.name = field.bytes(); break;
        case input: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case output: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case initializer: graph.initializers.push_back(dense({field.bytes(), owner_})); break;
        case sparse_initializer:
          graph.initializers.push_back(sparse({field.bytes(), owner_}));
          break;
        case node: read_node(field.bytes(), graph.nodes.emplace_back(), place); break;
        default: break;
      }
    }
  }

  void read_node(std::string_view message, Node& node, const Place& graph) {
    using namespace proto::node;
    const Place place = graph.at(node);
    try {
      for (const Field& field : Fields(message)) {
        switch (field.number) {
          case input: node.inputs.emplace_back(field.bytes()); break;
          case output: node.outputs.emplace_back(field.bytes()); break;
          case name: node.name = field.bytes(); break;
          case op_type: node.op_type = field.bytes(); break;
          case domain: node.domain = canonical_domain(field.bytes()); break;
          case overload: node.overload = field.bytes(); break;
          case attribute:
            read_attribute(field.bytes(), node.attributes.emplace_back(), place);
            break;
          default: break;
        }
      }
    } catch (const Error& error) {
      if (error.is_located()) throw;
      place.raise(error);
    }
  }

  void read_attribute(std::string_view message, Attribute& attribute, const Place& node) {
    const proto::AttributeForm form = form_of(message);
    attribute.kind = form.kind;
    attribute.is_list = form.is_list;
    for (const Field& field : Fields(message)) {
      if (field.number == proto::attribute::name) attribute.name = field.bytes();
      if (field.number == proto::attribute::reference) attribute.reference = field.bytes();
    }
    const bool is_merged = !form.is_list && (form.kind == Attribute::Kind::tensor ||
                                             form.kind == Attribute::Kind::type);
    if (is_merged) {
      if (const auto value = find_message({message, owner_}, form.field)) {
        read_message_value(*value, form.field, attribute);
      }
    } else {
      for (const Field& field : Fields(message)) {
        if (field.number == form.field) read_attribute_value(field, attribute, node);
      }
    }
    if (!attribute.is_list && attribute.reference.empty()) complete_single_value(attribute);
  }

  void read_attribute_value(const Field& field, Attribute& attribute, const Place& node) {
    using enum Attribute::Kind;
    switch (attribute.kind) {
      case undefined: break;
      case real: append_reals(attribute.reals, field); break;
      case integer:
        field.for_each_integer([&](int64_t n) { attribute.integers.push_back(n); });
        break;
      case string: attribute.strings.emplace_back(field.bytes()); break;
      case graph:
        if (attribute.is_list || attribute.graphs.empty()) attribute.graphs.emplace_back();
        read_graph(field.bytes(), attribute.graphs.back(), node.inside(attribute));
        break;
      case type:
      case tensor: read_message_value({field.bytes(), owner_}, field.number, attribute);
    }
  }

  void read_message_value(const Bytes& message, uint64_t number, Attribute& attribute) {
    if (attribute.kind == Attribute::Kind::type)
      return attribute.types.push_back(read_type(message));
    const bool is_sparse =
        number == proto::attribute::sparse_tensor || number == proto::attribute::sparse_tensors;
    attribute.tensors.push_back((is_sparse ? sparse(message) : dense(message)).value);
  }

  Initializer dense(const Bytes& message) { return read_tensor(message, external_); }
  Initializer sparse(const Bytes& message) {
    return read_sparse_tensor(message, external_, room_for_sparse_);
  }

  std::shared_ptr<const void> owner_;
  ExternalData& external_;
  int64_t room_for_sparse_;
};

// Files ------------------------------------------------------------------------------------------

// Looks at the outermost fields alone, which tells a cut-off model from some other kind of file.
void require_model(std::string_view content, const std::string& subject) {
  constexpr ErrorKind invalid = ErrorKind::invalid_model;
  if (const auto kind = foreign_file_kind(content)) {
    fail(invalid, "{} is not an ONNX model: it is {}", subject, *kind);
  }
  bool has_version = false;
  bool has_graph = false;
  try {
    for (const Field& field : Fields(content)) {
      has_version |=
          field.number == proto::model::ir_version && field.encoding == wire::Encoding::varint;
      has_graph |= field.number == proto::model::graph && field.encoding == wire::Encoding::bytes;
    }
  } catch (const wire::Malformed& fault) {
    if (has_version && fault.ends_early) {
      fail(invalid, "{} is truncated: it ends after {} bytes, as an unfinished download would",
           subject, content.size());
    }
    if (!has_graph) fail(invalid, "{} is not an ONNX model: it is not a protobuf message", subject);
  }
  if (!has_graph)
    fail(invalid, "{} is not an ONNX model, or is truncated: it has no graph", subject);
}

std::pair<std::string, Datum> read_value(const Bytes& message, DeclaredType type) {
  const bool is_sequence = type.kind == DeclaredType::Kind::sequence;
  ExternalData none;
  if (!type.is_optional && !is_sequence) {
    auto [name, tensor] = read_tensor(message, none);
    return {std::move(name), Datum::of(std::move(tensor))};
  }
  std::string name(find_text(message.view, proto::container::name));
  if (std::exchange(type.is_optional, false)) {
    const auto content =
        find_message(message, is_sequence ? proto::container::sequence : proto::container::tensor);
    return {std::move(name), content ? read_value(*content, type).second : Datum{}};
  }
  std::vector<Tensor> items;
  for (const Field& field : Fields(message.view)) {
    if (field.number != proto::container::tensor) continue;
    items.push_back(read_tensor({field.bytes(), message.owner}, none).value);
  }
  return {std::move(name), Datum::sequence(std::move(items))};
}

}  // namespace

Model read_model(const Bytes& bytes, ExternalData& external, const std::string& subject) {
  require_model(bytes.view, subject);
  try {
    return Reader(bytes, external).read_model(bytes.view);
  } catch (const wire::Malformed&) {
    fail(ErrorKind::invalid_model, "{} is corrupt: it is not a well-formed ONNX model", subject);
  }
}

Model read_model(const Bytes& bytes, const std::optional<std::string>& folder) {
  ExternalData external(folder);
  return read_model(bytes, external, "the data");
}

Model read_model_file(const std::string& path) {
  ExternalData external = ExternalData::beside(path);
  return read_model(map_file(path, ErrorKind::invalid_model), external, quote(path));
}

ValueInfo read_declaration(std::string_view message) { return read_value_info(message); }

std::pair<std::string, Datum> read_datum(const Bytes& bytes, const DeclaredType& type) {
  constexpr ErrorKind invalid = ErrorKind::invalid_input;
  if (const auto kind = placeholder_kind(bytes.view)) fail(invalid, "the file is {}", *kind);
  try {
    return type.is_map() ? read_maps(bytes, type) : read_value(bytes, type);
  } catch (const wire::Malformed&) {
    fail(invalid, "the data is truncated, or is not an ONNX value of the expected kind");
  } catch (const Error& error) {
    throw Error(invalid, error.what());
  }
}

}  // namespace ringlet::onnx
