// Corrects the types that a graph declares.
#include "onnx/edit/editing.hpp"
#include "onnx/edit/repair.hpp"
#include "onnx/proto/proto.hpp"

namespace ringlet::onnx {
namespace {

Names dimension_names(const std::vector<ValueInfo>& inputs) {
  Names names;
  for (const ValueInfo& input : inputs) {
    if (!input.type.shape) continue;
    for (const Dimension& dimension : *input.type.shape) names.insert(dimension.name);
  }
  names.erase("");
  return names;
}

// A number is a claim, and so is the name of an input's extent. Any other name is only a label.
Dimension true_dimension(const Dimension& declared, const Dimension& proved, const Names& claims) {
  return declared.value || claims.contains(declared.name) ? proved : declared;
}

// The main graph's outputs must have a type and a rank, where other values need neither.
DeclaredType true_type(DeclaredType type, const Fact& fact, const Names& claims, bool is_result) {
  const DeclaredType& proved = fact.type;
  if (type.kind == DeclaredType::Kind::other || type.is_map()) return type;
  if (type.kind == DeclaredType::Kind::undeclared) return is_result ? proved : type;
  type.kind = proved.kind;
  if (proved.dtype != DType::undefined) type.dtype = proved.dtype;
  if (fact.has_no_tensor || (!type.shape && !is_result)) return type;
  if (type.shape && proved.shape && type.shape->size() == proved.shape->size()) {
    for (size_t axis = 0; axis < type.shape->size(); ++axis) {
      Dimension& dimension = (*type.shape)[axis];
      dimension = true_dimension(dimension, (*proved.shape)[axis], claims);
    }
  } else if (!is_result || type.kind == DeclaredType::Kind::sequence) {
    if (type.shape) type.shape = proved.shape;
  } else if (proved.shape) {
    type.shape = proved.shape;
  }
  return type;
}

}  // namespace

void correct_declared_types(Graph& graph, const Facts& facts, Changes& changes) {
  const Names claims = dimension_names(graph.inputs);
  const auto correct = [&](std::vector<ValueInfo>& values, bool are_results) {
    for (auto& [name, type] : values) {
      const auto fact = facts.find(name);
      if (fact == facts.end()) continue;
      const std::string before = write_declared_type(type);
      type = true_type(type, fact->second, claims, are_results);
      if (write_declared_type(type) != before) ++changes.declared_types;
    }
  };
  for_each_graph(graph, [&](Graph& each) {
    if (&each != &graph) correct(each.inputs, false);
    correct(each.inner, false);
    correct(each.outputs, &each == &graph);
  });
}

}  // namespace ringlet::onnx
