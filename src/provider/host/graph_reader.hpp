// Reads the host's graphs into ONNX structs.
#pragma once

#include <span>
#include <string>

#include "onnx/model.hpp"
#include "onnx/proto/external_data.hpp"
#include "provider/host/ort.hpp"

namespace ringlet::provider {

// Each lasts only as long as the call from the host that gave it.
using Nodes = std::vector<const OrtNode*>;
using Values = std::vector<const OrtValueInfo*>;  // An omitted input or output is null.

struct Body {
  const char* attribute;
  const OrtGraph* graph;
};

Nodes nodes_in(const OrtGraph& graph);  // Each comes after those that it depends on.
Values inputs_of(const OrtGraph& graph);
Values outputs_of(const OrtGraph& graph);
Values initializers_of(const OrtGraph& graph);
std::vector<Body> bodies_of(const OrtNode& node);
Values inputs_of(const OrtNode& node);
Values captures_of(const OrtNode& node);
Values outputs_of(const OrtNode& node);
int64_t count_nodes(const OrtNode& node);  // Itself, and all those in its bodies.

std::string_view name_of(const OrtValueInfo* value);  // Empty for null.
std::vector<std::string> names_of(const Values& values);
std::string_view operator_of(const OrtNode& node);
std::string_view domain_of(const OrtNode& node);
std::string_view owner_of(const OrtNode& node);  // The provider that has taken it, if any.
std::string_view label_of(const OrtNode& node);  // Its name, or else its first output's.
std::string title_of(const OrtNode& node);       // As errors give it: MatMul "fc1".

std::optional<onnx::Attribute> find_attribute(const OrtNode& node, std::string_view name);

// Tensors that it gives with no owner are views of the host's memory.
class GraphReader {
 public:
  explicit GraphReader(const OrtGraph& graph);

  // A model with the host's versions, and no graph yet.
  onnx::Model empty_model() const { return empty_; }

  onnx::Node read_node(const OrtNode& node);
  Tensor read_constant(const OrtValueInfo& value);

 private:
  onnx::Graph read_body(const OrtGraph& graph);
  std::optional<Tensor> map_external(const OrtValueInfo& value);

  onnx::Model empty_;
  onnx::ExternalData external_;
};

// Copies every tensor that has no owner, so that the graph may outlive the host's.
void own_weights(onnx::Graph& graph);

}  // namespace ringlet::provider
