// The state of one import, which operators with bodies share.
#pragma once

#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "onnx/import.hpp"
#include "onnx/op.hpp"
#include "support/flat_map.hpp"

namespace ringlet::onnx {

// A shape error on its way out to the nearest branch or body, which may never run.
struct Failure {
  std::string message;
  ir::Origins origins;
};

// What earlier imports of one loop found out. See build_loop().
struct LoopHistory {
  int attempts = 0;
  std::vector<ir::Type> carried;
};

class Importer {
 public:
  Importer(const Graph& graph, ir::Function& function, Repairs& repairs, const ir::Origin* site,
           OnDefinition on_definition);

  ir::Builder& builder() { return builder_; }

  // Imports a graph's nodes where the builder points, and returns its outputs.
  Exprs import_graph(const Graph& graph, const Exprs& arguments);
  // The same for one of the node's bodies.
  Exprs import_body(const Op& op, std::string_view attribute, const Exprs& arguments);

  // Whether any node or graph takes the named value.
  bool is_read(std::string_view name) const {
    return !name.empty() && values_.find(name) != nullptr;
  }
  LoopHistory& history_of(const Node& loop) { return histories_[&loop]; }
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
  ir::Origins origin_of(const Node& node) const;

  Exprs import_from(const Graph& graph, size_t first);
  Exprs import_node(const Node& node);
  std::optional<Exprs> accept_results(const Graph& graph, size_t index, const Exprs& results);
  bool may_copy(std::span<const Node> nodes);
  Exprs import_blocked(const Graph& graph, size_t first, NeedsPin need);
  Exprs defer(const Graph& graph, size_t first, NeedsPin need);

  ir::Builder builder_;
  Repairs& repairs_;
  OnDefinition on_definition_;
  Site site_;
  // resolve() has made names unique, so one table serves every scope. It has only those that are
  // read.
  FlatMap<std::string_view, ir::Value*> values_;
  std::unordered_map<const Node*, LoopHistory> histories_;
  int64_t
      copy_budget_;  // Nodes that may yet be imported a second time, into both branches of an If.
};

}  // namespace ringlet::onnx
