// The small edits and questions that passes share.
#include "passes/rewriting.hpp"

#include <algorithm>

#include "reference/reference.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// More than a formula can hold operators. Without a bound, merging many equal nodes is quadratic.
constexpr size_t max_origins = 256;

bool is_erasable(const Node* node) {
  if (node == nullptr || !node->regions().empty() || !node->binds.empty()) return false;
  if (node->traits().has(Traits::has_effect)) return false;
  return std::ranges::all_of(node->results(), [](Value* value) { return value->uses().empty(); });
}

// Each once, since erasing a node destroys its values.
void append_erasable_producers(const Values& values, std::vector<Node*>& nodes) {
  const auto first = static_cast<ptrdiff_t>(nodes.size());
  for (const Value* value : values) {
    if (value->uses().empty() && is_erasable(value->producer())) nodes.push_back(value->producer());
  }
  std::sort(nodes.begin() + first, nodes.end());
  nodes.erase(std::unique(nodes.begin() + first, nodes.end()), nodes.end());
}

}  // namespace

Builder builder_before(Node& node) { return Builder(node, reference::compute); }

Node* sole_user(const Value* value) {
  if (value->uses().empty()) return nullptr;
  Node* user = value->uses().front().node;
  const bool is_sole =
      std::ranges::all_of(value->uses(), [&](const Use& use) { return use.node == user; });
  return is_sole && &user->parent() == &value->region() ? user : nullptr;
}

bool is_plain_computation(const Node& node) {
  return node.regions().empty() && !node.traits().has(Traits::has_effect | Traits::is_random);
}

void for_each_symbol(const Node& node, const std::function<void(const Extent&)>& visit) {
  for_each_extent(node, [&](const Extent& extent) {
    if (extent.is_constant()) return;
    for (const Extent& symbol : symbols_in(extent)) visit(symbol);
  });
}

void inherit_origins(Node& node, const Node& replaced) {
  if (node.origins.size() < max_origins) merge_origins(node.origins, replaced.origins);
}

void erase_unused(const Values& values, Node* heir) {
  std::vector<Node*> pending;
  append_erasable_producers(values, pending);
  while (!pending.empty()) {
    Node* node = pending.back();
    pending.pop_back();
    const Values operands = node->operands();
    if (heir != nullptr && !node->is<Const>()) inherit_origins(*heir, *node);
    node->erase();
    append_erasable_producers(operands, pending);
  }
}

void replace_operands(Node& node, Values operands) {
  const Values old = node.operands();
  node.set_operands(std::move(operands));
  erase_unused(old);
}

void erase_node(Node& node, Node* heir) {
  if (heir != nullptr) inherit_origins(*heir, node);
  const Values operands = node.operands();
  node.erase();
  erase_unused(operands, heir);
}

void replace_node(Node& node, Value* replacement, Node* heir) {
  node.result()->replace_uses_with(replacement);
  erase_node(node, heir);
}

}  // namespace ringlet::passes
