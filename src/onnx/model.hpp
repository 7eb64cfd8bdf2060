// An ONNX model as plain structs, whether it came from a file or from a host's graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/tensor.hpp"

namespace ringlet::onnx {

// A declared extent: a number, a name, or neither.
struct Dimension {
  std::optional<int64_t> value;
  std::string name;
};

struct DeclaredType {
  enum class Kind : uint8_t { undeclared, tensor, sequence, other };

  Kind kind = Kind::undeclared;
  bool is_optional = false;
  DType dtype = DType::undefined;
  std::optional<std::vector<Dimension>> shape;
  // A map is a sequence of two tensors: its keys [n], of this type, and its values [n], which
  // `dtype` and `shape` describe. A sequence of maps shares the keys, and has values [maps, n].
  DType key = DType::undefined;

  bool is_map() const { return key != DType::undefined; }  // Or a sequence of them.
  bool is_map_sequence() const { return is_map() && shape && shape->size() == 2; }
};

struct ValueInfo {
  std::string name;
  DeclaredType type;
};

struct Initializer {
  std::string name;
  Tensor value;
};

struct Graph;

// A single value is a list of one.
struct Attribute {
  enum class Kind : uint8_t { undefined, real, integer, string, tensor, graph, type };

  std::string name;
  Kind kind = Kind::undefined;
  bool is_list = false;
  std::string reference;  // In a function's body: the caller's attribute that this stands for.
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::vector<Tensor> tensors;
  std::vector<Graph> graphs;
  std::vector<DeclaredType> types;
};

struct Node {
  std::string op_type;
  std::string domain;  // Empty for the default domain.
  std::string overload;
  std::string name;
  std::vector<std::string> inputs;  // An empty name is an omitted input or output.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;

  // Set by resolve().
  int64_t opset = 0;                  // The version of `domain` that applies to this node.
  std::vector<std::string> captures;  // Outer values that its bodies read, at any depth.

  std::string_view message;  // Set by a Document: what it was read from.

  const Attribute* attribute(std::string_view attribute_name) const;
};

struct Graph {
  std::string name;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Initializer> initializers;
  std::vector<Node> nodes;

  // Set by a Document.
  std::vector<ValueInfo> inner;  // The declared types of other values.
  std::string_view message;      // What it was read from.
};

struct Opset {
  std::string domain;
  int64_t version = 0;
};

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> defaults;
  std::vector<Node> nodes;
  std::vector<Opset> opsets;
};

struct Model {
  int64_t ir_version = 0;
  std::string producer;
  std::vector<Opset> opsets;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<Function> functions;
  Graph graph;
};

}  // namespace ringlet::onnx
