// Makes an input of a node depend on the extents of other values: in the IR, while an import works
// out what is needed, and then in the graph itself.
#pragma once

#include "ir/builder/expr.hpp"
#include "onnx/edit/editing.hpp"
#include "onnx/edit/regrouping.hpp"

namespace ringlet::onnx {

struct ExtentEdit {
  size_t input = 0;
  std::vector<NewExtent> entries;
  // Whether the entries are extents to broadcast the input to, rather than some of its own
  // elements.
  bool broadcasts = false;
  std::vector<std::optional<int64_t>> list;  // Before the edit, as far as it is known.

  bool operator==(const ExtentEdit&) const = default;
};

ir::Expr apply_edit(const ExtentEdit& edit, const ir::Expr& input);
// Appends the nodes that `node` now needs to the graph, which does not have that node yet.
void apply_edit(const ExtentEdit& edit, Node& node, Graph& graph, Names& taken);

}  // namespace ringlet::onnx
