#include "api/small_models.hpp"

#include "onnx/proto/proto.hpp"

namespace small_models {
namespace {

using namespace ringlet::onnx;
using ringlet::DType;

DeclaredType tensor_of(DType dtype, size_t rank) {
  return {DeclaredType::Kind::tensor, false, dtype, std::vector<Dimension>(rank, {{}, "n"})};
}

Node node_of(const char* op_type, std::vector<std::string> inputs, const char* output) {
  return {.op_type = op_type, .inputs = std::move(inputs), .outputs = {output}};
}

std::string bytes_of(Graph graph) {
  return write_model({.ir_version = 10,
                      .opsets = {{"", 21}},
                      .metadata = {{"unit", "metre"}},
                      .graph = std::move(graph)});
}

}  // namespace

std::string identity(int element_type, bool is_sequence, bool is_optional) {
  DeclaredType type = tensor_of(static_cast<DType>(element_type), 2);
  type.is_optional = is_optional;
  if (is_sequence) type.kind = DeclaredType::Kind::sequence;
  return bytes_of({"main", {{"x", type}}, {{"y", type}}, {}, {node_of("Identity", {"x"}, "y")}});
}

std::string accumulator() {
  const DeclaredType row = tensor_of(DType::f32, 1);
  return bytes_of(
      {.inputs = {{"x", row}, {"sum", row}},
       .outputs = {{"total", row}, {"minus", row}},
       .nodes = {node_of("Add", {"x", "sum"}, "total"), node_of("Neg", {"x"}, "minus")}});
}

std::string negating_loop() {
  const DeclaredType row = tensor_of(DType::f32, 1);
  const DeclaredType count = tensor_of(DType::i64, 0);
  const DeclaredType flag = tensor_of(DType::boolean, 0);
  Attribute body{.name = "body", .kind = Attribute::Kind::graph};
  body.graphs.push_back(
      {.inputs = {{"i", count}, {"go", flag}, {"v", row}},
       .outputs = {{"more", flag}, {"w", row}},
       .nodes = {node_of("Identity", {"go"}, "more"), node_of("Neg", {"v"}, "w")}});
  Node loop = node_of("Loop", {"n", "", "x"}, "y");
  loop.attributes.push_back(std::move(body));
  return bytes_of({.inputs = {{"n", count}, {"x", row}}, .outputs = {{"y", row}}, .nodes = {loop}});
}

}  // namespace small_models
