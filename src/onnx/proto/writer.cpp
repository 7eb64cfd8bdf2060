// Writes a model as a protobuf message.
#include <algorithm>

#include "onnx/proto/bits.hpp"
#include "onnx/proto/fields.hpp"
#include "onnx/proto/maps.hpp"
#include "onnx/proto/proto.hpp"
#include "onnx/proto/wire.hpp"

namespace ringlet::onnx {
namespace {

using wire::Writer;

// The reader copies what is less than a page, wherever it lies.
constexpr size_t min_external_bytes = 4096;

std::string write_graph(const Graph& graph, const PlaceWeight& place_weight);

std::string wrap(int number, std::string_view content) {
  Writer out;
  out.bytes(number, content);
  return out.finish();
}

std::string write_entry(std::string_view key, std::string_view value) {
  return wrap(proto::entry::key, key) + wrap(proto::entry::value, value);
}

std::string write_tensor(const Tensor& tensor, std::string_view name,
                         const PlaceWeight& place_weight) {
  const Tensor dense = tensor.reshaped(tensor.shape);
  Writer out;
  for (const int64_t extent : dense.shape) out.integer(proto::tensor::dims, extent);
  out.integer(proto::tensor::dtype, static_cast<int>(dense.dtype));
  out.bytes(proto::tensor::name, name);
  if (dense.dtype == DType::string) {
    for (const std::string_view text : std::span(dense.as<std::string_view>(), dense.size())) {
      out.bytes(proto::tensor::strings, text);
    }
    return out.finish();
  }
  const Bytes raw = raw_data(dense);
  if (place_weight && raw.view.size() >= min_external_bytes) {
    out.bytes(proto::tensor::external, write_entry("location", place_weight(raw)));
    out.integer(proto::tensor::is_external, 1);
  } else {
    out.bytes(proto::tensor::raw, raw.view);
  }
  return out.finish();
}

std::string write_shape(const std::vector<Dimension>& shape) {
  Writer out;
  for (const auto& [value, name] : shape) {
    Writer dimension;
    if (value) {
      dimension.integer(proto::dimension::value, *value);
    } else if (!name.empty()) {
      dimension.bytes(proto::dimension::name, name);
    }
    out.bytes(proto::shape::dimension, dimension.finish());
  }
  return out.finish();
}

std::string write_type(const DeclaredType& type) {
  using enum DeclaredType::Kind;
  constexpr int element = proto::type_content::element;
  std::string message;
  if (type.kind == other) message = wrap(proto::type::map, "");
  if (type.is_map()) {
    Writer out;
    out.integer(proto::map_type::key, static_cast<int>(type.key));
    out.bytes(proto::map_type::value, write_type({tensor, false, type.dtype}));
    message = wrap(proto::type::map, out.finish());
    return type.is_map_sequence() ? wrap(proto::type::sequence, wrap(element, message)) : message;
  }
  if (type.kind == tensor || type.kind == sequence) {
    Writer out;
    out.integer(element, static_cast<int>(type.dtype));
    if (type.shape) out.bytes(proto::type_content::shape, write_shape(*type.shape));
    message = wrap(proto::type::tensor, out.finish());
  }
  if (type.kind == sequence) message = wrap(proto::type::sequence, wrap(element, message));
  return type.is_optional ? wrap(proto::type::optional, wrap(element, message)) : message;
}

std::string write_value_info(const ValueInfo& info) {
  const std::string type = write_type(info.type);
  return wrap(proto::value_info::name, info.name) +
         (type.empty() ? "" : wrap(proto::value_info::type, type));
}

std::string write_attribute(const Attribute& attribute, const PlaceWeight& place_weight) {
  const auto& forms = proto::attribute_forms;
  const auto* form = std::ranges::find_if(forms, [&](const proto::AttributeForm& candidate) {
    return candidate.kind == attribute.kind && candidate.is_list == attribute.is_list;
  });
  if (form == forms.end()) form = forms.begin();
  Writer out;
  out.bytes(proto::attribute::name, attribute.name);
  out.integer(proto::attribute::form, form - forms.begin());
  if (!attribute.reference.empty()) out.bytes(proto::attribute::reference, attribute.reference);
  for (const float value : attribute.reals) out.real(form->field, value);
  for (const int64_t value : attribute.integers) out.integer(form->field, value);
  for (const std::string& value : attribute.strings) out.bytes(form->field, value);
  for (const Tensor& value : attribute.tensors) {
    out.bytes(form->field, write_tensor(value, "", place_weight));
  }
  for (const Graph& value : attribute.graphs) {
    out.bytes(form->field, write_graph(value, place_weight));
  }
  for (const DeclaredType& value : attribute.types) out.bytes(form->field, write_type(value));
  return out.finish();
}

std::string write_node(const Node& node, const PlaceWeight& place_weight) {
  using namespace proto::node;
  Writer out;
  for (const std::string& value : node.inputs) out.bytes(input, value);
  for (const std::string& value : node.outputs) out.bytes(output, value);
  out.bytes(name, node.name);
  out.bytes(op_type, node.op_type);
  for (const Attribute& value : node.attributes) {
    out.bytes(attribute, write_attribute(value, place_weight));
  }
  if (!node.domain.empty()) out.bytes(domain, node.domain);
  if (!node.overload.empty()) out.bytes(overload, node.overload);
  return out.finish();
}

std::string write_graph(const Graph& graph, const PlaceWeight& place_weight) {
  using namespace proto::graph;
  Writer out;
  for (const Node& value : graph.nodes) out.bytes(node, write_node(value, place_weight));
  out.bytes(name, graph.name);
  for (const Initializer& weight : graph.initializers) {
    out.bytes(initializer, write_tensor(weight.value, weight.name, place_weight));
  }
  for (const ValueInfo& value : graph.inputs) out.bytes(input, write_value_info(value));
  for (const ValueInfo& value : graph.outputs) out.bytes(output, write_value_info(value));
  return out.finish();
}

std::string write_opset(const Opset& opset) {
  Writer out;
  out.bytes(proto::opset::domain, opset.domain);
  out.integer(proto::opset::version, opset.version);
  return out.finish();
}

std::string write_function(const Function& function, const PlaceWeight& place_weight) {
  using namespace proto::function;
  Writer out;
  out.bytes(name, function.name);
  for (const std::string& value : function.inputs) out.bytes(input, value);
  for (const std::string& value : function.outputs) out.bytes(output, value);
  for (const Node& value : function.nodes) out.bytes(node, write_node(value, place_weight));
  for (const Opset& value : function.opsets) out.bytes(opset, write_opset(value));
  out.bytes(domain, function.domain);
  for (const Attribute& value : function.defaults) {
    out.bytes(default_attribute, write_attribute(value, place_weight));
  }
  if (!function.overload.empty()) out.bytes(overload, function.overload);
  return out.finish();
}

}  // namespace

Bytes raw_data(const Tensor& dense) {
  const Bytes elements = Bytes::spanned_by(dense);
  const int bits = bit_width(dense.dtype);
  return bits < 8 ? Bytes::of(pack_bits(elements.view, bits)) : elements;
}

std::string write_model(const Model& model, const PlaceWeight& place_weight) {
  using namespace proto::model;
  Writer out;
  out.integer(ir_version, model.ir_version);
  out.bytes(producer, model.producer);
  out.bytes(graph, write_graph(model.graph, place_weight));
  for (const Opset& value : model.opsets) out.bytes(opset, write_opset(value));
  for (const auto& [key, value] : model.metadata) out.bytes(metadata, write_entry(key, value));
  for (const Function& value : model.functions) {
    out.bytes(function, write_function(value, place_weight));
  }
  return out.finish();
}

std::string write_datum(const std::string& name, const Datum& datum, const DeclaredType& type) {
  if (type.is_map()) return write_maps(name, datum);
  namespace container = proto::container;
  const bool is_sequence = type.kind == DeclaredType::Kind::sequence;
  if (!type.is_optional && !is_sequence) return write_tensor(datum.tensor(), name, {});
  Writer out;
  out.bytes(container::name, name);
  if (type.is_optional && datum.kind == Datum::Kind::sequence) {
    out.integer(container::content, container::of_sequence);
    out.bytes(container::sequence, write_datum("", datum, {.kind = type.kind}));
  } else {
    out.integer(container::content, datum.kind == Datum::Kind::absent ? 0 : container::of_tensor);
    for (const Tensor& item : datum.tensors)
      out.bytes(container::tensor, write_tensor(item, "", {}));
  }
  return out.finish();
}

std::string write_declared_type(const DeclaredType& type) { return write_type(type); }
std::string write_attribute(const Attribute& attribute) { return write_attribute(attribute, {}); }

std::string write_initializer(const Initializer& initializer) {
  return write_tensor(initializer.value, initializer.name, {});
}

}  // namespace ringlet::onnx
