// The small edits and questions that passes share.
#pragma once

#include "ir/builder/builder.hpp"

namespace ringlet::passes {

// Inserts before the node, with its origins, and computes small constants as it goes.
ir::Builder builder_before(ir::Node& node);

// The node that makes every use of the value, if there is one and it is in the value's region.
ir::Node* sole_user(const ir::Value* value);

// Whether the node may be dropped, copied or moved on account of its operands and results alone.
bool is_plain_computation(const ir::Node& node);

// Visits the symbols in a node's attributes and result types, perhaps more than once.
void for_each_symbol(const ir::Node& node, const std::function<void(const ir::Extent&)>& visit);

// Records that `node` now does the work of `replaced` too.
void inherit_origins(ir::Node& node, const ir::Node& replaced);

// Erases the producers of those values that are unused, and so on upwards.
void erase_unused(const ir::Values& values, ir::Node* heir = nullptr);
// Sets the node's operands, and erases what only the old ones needed.
void replace_operands(ir::Node& node, ir::Values operands);
// Erases a node whose results are unused, and what only it needed.
void erase_node(ir::Node& node, ir::Node* heir = nullptr);
// Replaces the node's one result, and erases the node and what only it needed. The origins of all
// those go to `heir`.
void replace_node(ir::Node& node, ir::Value* replacement, ir::Node* heir = nullptr);

}  // namespace ringlet::passes
