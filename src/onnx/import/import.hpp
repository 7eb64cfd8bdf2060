// Turns a resolved ONNX graph into IR.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "ir/graph.hpp"
#include "onnx/callbacks.hpp"
#include "onnx/model.hpp"
#include "onnx/resolve/repairs.hpp"

namespace ringlet::ir {
class Expr;
}

namespace ringlet::onnx {

// What the importer may assume about one of the graph's inputs.
struct KnownInput {
  ir::Type type;  // Each symbol, and each varying extent of a tensor, is bound on entry.
  std::optional<Tensor> value;
};

// An extent that is not a positive number varies, whatever its name: exporters reuse names.
ir::Type type_of(const DeclaredType& declared);

// Lists every unsupported operator in one error, with the place of its first use.
void refuse_unsupported_operators(const Graph& graph, const Callbacks& callbacks = {});

// Told of a value each time that it is imported, which may be never or often. Null says that the
// value is in a deferred part.
using OnDefinition = std::function<void(std::string_view name, const ir::Value* value)>;
// Shown a node's inputs each time that it is imported, and may replace them.
using OnInputs = std::function<void(const Node& node, std::vector<ir::Expr>& inputs)>;

struct ImportOptions {
  // The node that the graph stands in for, if it is the deferred part of another.
  const ir::Origin* site = nullptr;
  bool may_assume = true;  // See Builder::try_assuming().
  OnDefinition on_definition;
  OnInputs on_inputs;
  Callbacks callbacks;
};

// The function has an argument for each input.
std::unique_ptr<ir::Function> import_graph(const Graph& graph, std::span<const KnownInput> inputs,
                                           Repairs& repairs, const ImportOptions& options = {});

// The resolved graph that a deferred node stands for, or that of a callback: see is_callback().
Graph graph_of(const ir::Deferred& op);

}  // namespace ringlet::onnx
