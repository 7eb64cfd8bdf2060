#include "provider/host/graph_reader.hpp"

#include <algorithm>

#include "onnx/edit/editing.hpp"
#include "onnx/proto/bits.hpp"
#include "provider/host/departures.hpp"
#include "provider/host/values.hpp"

namespace ringlet::provider {
namespace {

using AttributeKind = onnx::Attribute::Kind;

// The host has already made defaults into plain inputs, and constants into initializers.
constexpr int64_t read_ir_version = 10;

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::vector<onnx::Opset> read_opsets(const OrtGraph& graph) {
  const size_t count = ask(ort().Graph_GetNumOperatorSets, &graph);
  std::vector<const char*> domains(count);
  Dims versions(count);
  check(ort().Graph_GetOperatorSets(&graph, domains.data(), versions.data(), count));
  std::vector<onnx::Opset> opsets;
  for (size_t i = 0; i < count; ++i) {
    opsets.push_back({std::string(plain_domain(domains[i])), versions[i]});
  }
  return opsets;
}

onnx::ExternalData files_beside(const std::string& path) {
  return path.empty() ? onnx::ExternalData() : onnx::ExternalData::beside(path);
}

// The host gives the size along with a refusal to fill too small a buffer.
template <class Container>
Container read_content(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  ort().ReleaseStatus(ort().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  Container content(bytes / sizeof(typename Container::value_type), {});
  if (bytes > 0) check(ort().ReadOpAttr(attribute, type, content.data(), bytes, &bytes));
  return content;
}

// Each ends with a zero.
std::vector<std::string> split_strings(std::string_view joined) {
  std::vector<std::string> strings;
  for (size_t end = joined.find('\0'); end != std::string_view::npos; end = joined.find('\0')) {
    strings.emplace_back(joined.substr(0, end));
    joined.remove_prefix(end + 1);
  }
  return strings;
}

void read_attribute_content(const OrtOpAttr* source, onnx::Attribute& attribute) {
  const OrtOpAttrType type = ask(ort().OpAttr_GetType, source);
  attribute.is_list =
      type == ORT_OP_ATTR_INTS || type == ORT_OP_ATTR_FLOATS || type == ORT_OP_ATTR_STRINGS;
  if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
    attribute.kind = AttributeKind::integer;
    attribute.integers = read_content<Dims>(source, type);
  } else if (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) {
    attribute.kind = AttributeKind::real;
    attribute.reals = read_content<std::vector<float>>(source, type);
  } else if (type == ORT_OP_ATTR_STRING) {
    attribute.kind = AttributeKind::string;
    attribute.strings.push_back(read_content<std::string>(source, type));
  } else if (type == ORT_OP_ATTR_STRINGS) {
    attribute.kind = AttributeKind::string;
    attribute.strings = split_strings(read_content<std::string>(source, type));
  } else if (type == ORT_OP_ATTR_TENSOR) {
    const auto value =
        create(ort().ReleaseValue, ort().OpAttr_GetTensorAttributeAsOrtValue, source);
    attribute.kind = AttributeKind::tensor;
    attribute.tensors.push_back(view_tensor(*value).clone());
  } else if (type == ORT_OP_ATTR_GRAPH) {
    attribute.kind = AttributeKind::graph;
  } else {
    fail(ErrorKind::unsupported, "attribute {} cannot be read", quote(attribute.name));
  }
}

onnx::Attribute read_attribute(const OrtOpAttr* source, const OrtNode& node) {
  onnx::Attribute attribute{ask(ort().OpAttr_GetName, source)};
  if (operator_of(node) == "Optional" && attribute.name == "type") {
    // The host cannot show an attribute that is a type, but this one is the output's.
    attribute.kind = AttributeKind::type;
    attribute.types.push_back(declared_type(*outputs_of(node).at(0)));
    attribute.types.back().is_optional = false;
  } else {
    read_attribute_content(source, attribute);
  }
  return attribute;
}

std::vector<const OrtOpAttr*> attributes_of(const OrtNode& node) {
  return ask_list(ort().Node_GetNumAttributes, ort().Node_GetAttributes, &node);
}

onnx::ValueInfo info_of(const OrtValueInfo* value) {
  return {std::string(name_of(value)), declared_type(*value)};
}

}  // namespace

Nodes nodes_in(const OrtGraph& graph) {
  return ask_list(ort().Graph_GetNumNodes, ort().Graph_GetNodes, &graph);
}

Values inputs_of(const OrtGraph& graph) {
  return ask_list(ort().Graph_GetNumInputs, ort().Graph_GetInputs, &graph);
}

Values outputs_of(const OrtGraph& graph) {
  return ask_list(ort().Graph_GetNumOutputs, ort().Graph_GetOutputs, &graph);
}

Values initializers_of(const OrtGraph& graph) {
  return ask_list(ort().Graph_GetNumInitializers, ort().Graph_GetInitializers, &graph);
}

std::vector<Body> bodies_of(const OrtNode& node) {
  const size_t count = ask(ort().Node_GetNumSubgraphs, &node);
  if (count == 0) return {};
  std::vector<const OrtGraph*> graphs(count);
  std::vector<const char*> attributes(count);
  check(ort().Node_GetSubgraphs(&node, graphs.data(), count, attributes.data()));
  std::vector<Body> bodies;
  for (size_t i = 0; i < count; ++i) bodies.push_back({attributes[i], graphs[i]});
  return bodies;
}

Values inputs_of(const OrtNode& node) {
  return ask_list(ort().Node_GetNumInputs, ort().Node_GetInputs, &node);
}

Values captures_of(const OrtNode& node) {
  Values values = ask_list(ort().Node_GetNumImplicitInputs, ort().Node_GetImplicitInputs, &node);
  std::ranges::sort(values, {}, name_of);  // The host's order would upset the cache's keys.
  return values;
}

Values outputs_of(const OrtNode& node) {
  return ask_list(ort().Node_GetNumOutputs, ort().Node_GetOutputs, &node);
}

int64_t count_nodes(const OrtNode& node) {
  int64_t count = 1;
  for (const Body& body : bodies_of(node)) {
    for (const OrtNode* inner : nodes_in(*body.graph)) count += count_nodes(*inner);
  }
  return count;
}

std::string_view name_of(const OrtValueInfo* value) {
  return value != nullptr ? ask(ort().GetValueInfoName, value) : "";
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const OrtValueInfo* value : values) names.emplace_back(name_of(value));
  return names;
}

std::string_view operator_of(const OrtNode& node) { return ask(ort().Node_GetOperatorType, &node); }

std::string_view domain_of(const OrtNode& node) {
  return plain_domain(ask(ort().Node_GetDomain, &node));
}

std::string_view owner_of(const OrtNode& node) {
  const char* owner = ask(ort().Node_GetEpName, &node);
  return owner != nullptr ? owner : "";
}

std::string_view label_of(const OrtNode& node) {
  std::string_view label = ask(ort().Node_GetName, &node);
  for (const OrtValueInfo* output : outputs_of(node)) {
    if (label.empty()) label = name_of(output);
  }
  return label;
}

std::string title_of(const OrtNode& node) { return node_title(operator_of(node), label_of(node)); }

std::optional<onnx::Attribute> find_attribute(const OrtNode& node, std::string_view name) {
  for (const OrtOpAttr* attribute : attributes_of(node)) {
    if (ask(ort().OpAttr_GetName, attribute) == name) return read_attribute(attribute, node);
  }
  return {};
}

GraphReader::GraphReader(const OrtGraph& graph)
    : empty_{.ir_version = read_ir_version, .opsets = read_opsets(graph)},
      external_(files_beside(ask(ort().Graph_GetModelPath, &graph))) {}

onnx::Node GraphReader::read_node(const OrtNode& source) {
  onnx::Node node{.op_type = std::string(operator_of(source)),
                  .domain = std::string(domain_of(source)),
                  .name = ask(ort().Node_GetName, &source),
                  .inputs = names_of(inputs_of(source)),
                  .outputs = names_of(outputs_of(source))};
  for (const OrtOpAttr* attribute : attributes_of(source)) {
    node.attributes.push_back(read_attribute(attribute, source));
  }
  follow_host(node);
  std::ranges::sort(node.attributes, {}, &onnx::Attribute::name);
  for (const Body& body : bodies_of(source)) {
    for (onnx::Attribute& attribute : node.attributes) {
      if (attribute.name == body.attribute) attribute.graphs.push_back(read_body(*body.graph));
    }
  }
  return node;
}

onnx::Graph GraphReader::read_body(const OrtGraph& source) {
  onnx::Graph graph;
  Values constants = initializers_of(source);
  std::ranges::sort(constants, {}, name_of);
  for (const OrtValueInfo* constant : constants) {
    graph.initializers.push_back({std::string(name_of(constant)), read_constant(*constant)});
  }
  for (const OrtValueInfo* input : inputs_of(source)) {
    // The oldest models list their initializers as inputs too.
    if (std::ranges::binary_search(constants, name_of(input), {}, name_of)) continue;
    graph.inputs.push_back(info_of(input));
  }
  for (const OrtValueInfo* output : outputs_of(source)) graph.outputs.push_back(info_of(output));
  for (const OrtNode* node : nodes_in(source)) graph.nodes.push_back(read_node(*node));
  return graph;
}

// A mapping of our own needs no copy, and the host cannot make one for a body's outer constants.
std::optional<Tensor> GraphReader::map_external(const OrtValueInfo& value) {
  const auto where = create(ort().ReleaseExternalInitializerInfo,
                            ort().ValueInfo_GetExternalInitializerInfo, &value);
  if (!where) return {};
  const onnx::DeclaredType type = declared_type(value);
  const std::optional<Dims> shape = static_shape(type);
  if (type.dtype == DType::undefined || type.dtype == DType::string || !shape) return {};
  try {
    const uint64_t length = onnx::stored_size(type.dtype, *shape, bit_width(type.dtype));
    const Bytes bytes =
        external_.read(ort().ExternalInitializerInfo_GetFilePath(where.get()),
                       ort().ExternalInitializerInfo_GetFileOffset(where.get()), length);
    Tensor tensor = view_elements(type.dtype, *shape, bytes.view.data());
    if (!tensor.owner) tensor.owner = bytes.owner;
    return tensor;
  } catch (const Error&) {
    return {};  // The host may know another place to look.
  }
}

Tensor GraphReader::read_constant(const OrtValueInfo& value) {
  if (std::optional<Tensor> mapped = map_external(value)) return *std::move(mapped);
  const OrtValue* content = ask(ort().ValueInfo_GetInitializerValue, &value);
  if (content == nullptr) {
    fail(ErrorKind::unsupported, "the constant {} cannot be read", quote(name_of(&value)));
  }
  return view_tensor(*content);
}

void own_weights(onnx::Graph& graph) {
  onnx::for_each_graph(graph, [](onnx::Graph& each) {
    for (onnx::Initializer& initializer : each.initializers) {
      if (!initializer.value.owner) initializer.value = initializer.value.clone();
    }
  });
}

}  // namespace ringlet::provider
