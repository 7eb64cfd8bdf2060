// The state of one import, which operators with bodies share.
#pragma once

#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "ir/builder/control_flow.hpp"
#include "onnx/import/import.hpp"
#include "onnx/import/op.hpp"
#include "onnx/import/sections.hpp"
#include "support/flat_map.hpp"

namespace ringlet::onnx {

class Importer {
 public:
  Importer(const Graph& graph, ir::Function& function, Repairs& repairs,
           const ImportOptions& options);

  ir::Builder& builder() { return builder_; }

  // Imports a graph's nodes where the builder points, and returns its outputs.
  Exprs import_graph(const Graph& graph, const Exprs& arguments);
  // The same for one of the node's bodies.
  Exprs import_body(const Op& op, std::string_view attribute, const Exprs& arguments);

  // Whether any node or graph takes the named value.
  bool is_read(std::string_view name) const {
    return !name.empty() && values_.find(name) != nullptr;
  }
  Exprs build_loop(const Node& node, ir::LoopPlan plan) {
    return ir::build_loop(builder_, std::move(plan), histories_[&node]);
  }
  void note_repair(Repair kind, const std::string& what);

 private:
  // The body that is being imported.
  struct Site {
    std::shared_ptr<const ir::Origin> parent;
    std::string body;
  };

  void find_reads(const Graph& graph);
  void define(std::string_view name, const Expr& value);
  Expr look_up(std::string_view name) { return {builder_, values_.at(name)}; }
  Exprs look_up_all(NameList names);
  ir::Origins origin_of(const Node& node) const;

  Exprs import_from(NodeList nodes, NameList outputs);
  Exprs import_node(const Node& node);
  std::optional<Exprs> accept_results(NodeList nodes, NameList outputs, const Exprs& results);
  bool may_copy(NodeList nodes);
  Exprs import_apart(NodeList nodes, NameList outputs, MustDefer need);
  Exprs import_blocked(const Section& section, MustDefer need);
  Exprs defer(const Section& section, MustDefer need);

  ir::Builder builder_;
  Repairs& repairs_;
  OnDefinition on_definition_;
  OnInputs on_inputs_;
  Callbacks callbacks_;
  Site site_;
  // resolve() has made names unique, so one table serves every scope. It has only those that are
  // read.
  FlatMap<std::string_view, ir::Value*> values_;
  std::unordered_map<const Node*, ir::LoopHistory> histories_;
  // Nodes that may yet be imported a second time, into both branches of an If.
  int64_t copy_budget_;
};

}  // namespace ringlet::onnx
