// Reads a model, or one of its test values, from protobuf messages.
#include <algorithm>

#include "onnx/file_kind.hpp"
#include "onnx/place.hpp"
#include "onnx/proto.hpp"
#include "onnx/proto_fields.hpp"
#include "onnx/proto_tensor.hpp"
#include "onnx/wire.hpp"

namespace ringlet::onnx {
namespace {

using wire::Field;
using wire::Fields;

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

std::optional<std::string_view> find_bytes(std::string_view message, int number) {
  for (const Field& field : Fields(message)) {
    if (field.number == number) return field.bytes();
  }
  return std::nullopt;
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
      if (field.number == proto::dimension::name) dimension.name = field.bytes();
      // Several exporters write -1 for an unknown extent.
      if (field.number == proto::dimension::value && field.integer() >= 0) {
        dimension.value = field.integer();
      }
    }
  }
  return shape;
}

// If the TypeProto is the given kind of container, replaces it by the type of its elements.
bool unwrap(std::string_view& type, int container) {
  const auto content = find_bytes(type, container);
  if (content) type = find_bytes(*content, proto::type_content::element).value_or("");
  return content.has_value();
}

DeclaredType read_type(std::string_view message) {
  using Kind = DeclaredType::Kind;
  DeclaredType type;
  type.is_optional = unwrap(message, proto::type::optional);
  if (unwrap(message, proto::type::sequence)) type.kind = Kind::sequence;
  const auto tensor = find_bytes(message, proto::type::tensor);
  if (!tensor) {
    for (const Field& field : Fields(message)) {
      if (field.number != proto::type::denotation) type.kind = Kind::other;
    }
    return type;
  }
  if (type.kind == Kind::undeclared) type.kind = Kind::tensor;
  for (const Field& field : Fields(*tensor)) {
    if (field.number == proto::type_content::shape) type.shape = read_shape(field.bytes());
    if (field.number == proto::type_content::element && field.integer() != 0) {
      type.dtype = dtype_numbered(field.integer());
      if (type.dtype == DType::undefined) type.kind = Kind::other;
    }
  }
  return type;
}

ValueInfo read_value_info(std::string_view message) {
  return {std::string(find_bytes(message, proto::value_info::name).value_or("")),
          read_type(find_bytes(message, proto::value_info::type).value_or(""))};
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

// Gives a single value that was not written its default, which is how proto3 writers store zero.
void complete_single_value(Attribute& attribute) {
  using enum Attribute::Kind;
  if (attribute.kind == real) attribute.reals.resize(1);
  if (attribute.kind == integer) attribute.integers.resize(1);
  if (attribute.kind == string) attribute.strings.resize(1);
  if (attribute.kind == graph) attribute.graphs.resize(1);
  if (attribute.kind == type) attribute.types.resize(1);
  if (attribute.kind == tensor && attribute.tensors.empty()) {
    fail(ErrorKind::invalid_model, "the attribute {} has no value", quote(attribute.name));
  }
}

// Graphs -----------------------------------------------------------------------------------------

class Reader {
 public:
  Reader(std::shared_ptr<const void> owner, ExternalData& external)
      : owner_(std::move(owner)), external_(external) {}

  Model read_model(std::string_view message) {
    using namespace proto::model;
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
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case name: graph.name = field.bytes(); break;
        case input: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case output: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case initializer: graph.initializers.push_back(dense(field)); break;
        case sparse_initializer: graph.initializers.push_back(sparse(field)); break;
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
      if (field.number == form.field) read_attribute_value(field, attribute, node);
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
      case type: attribute.types.push_back(read_type(field.bytes())); break;
      case graph:
        read_graph(field.bytes(), attribute.graphs.emplace_back(), node.inside(attribute));
        break;
      case tensor: {
        const bool is_sparse = field.number == proto::attribute::sparse_tensor ||
                               field.number == proto::attribute::sparse_tensors;
        attribute.tensors.push_back((is_sparse ? sparse(field) : dense(field)).value);
      }
    }
  }

  Initializer dense(const Field& field) { return read_tensor({field.bytes(), owner_}, external_); }
  Initializer sparse(const Field& field) {
    return read_sparse_tensor({field.bytes(), owner_}, external_);
  }

  std::shared_ptr<const void> owner_;
  ExternalData& external_;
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
  std::string name(find_bytes(message.view, proto::container::name).value_or(""));
  if (std::exchange(type.is_optional, false)) {
    const auto content = find_bytes(
        message.view, is_sequence ? proto::container::sequence : proto::container::tensor);
    return {std::move(name),
            content ? read_value({*content, message.owner}, type).second : Datum{}};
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
    return Reader(bytes.owner, external).read_model(bytes.view);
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
    return read_value(bytes, type);
  } catch (const wire::Malformed&) {
    fail(invalid, "the data is truncated, or is not an ONNX value of the expected kind");
  } catch (const Error& error) {
    throw Error(invalid, error.what());
  }
}

}  // namespace ringlet::onnx
