// The questions and edits that the passes on loops share.
#pragma once

#include <optional>
#include <unordered_set>

#include "ir/builder/builder.hpp"

namespace ringlet::passes {

using Symbols = std::unordered_set<ir::Extent, ir::ExtentHash>;

bool mentions(const ir::Extent& extent, const Symbols& symbols);
// Looks at the node's attributes and at the types of its operands and results, not in its regions.
bool mentions(const ir::Node& node, const Symbols& symbols);

// The symbols that the region binds on entry, and that its own nodes bind.
Symbols symbols_bound_in(const ir::Region& region);

// Whether the loop always runs as often as its count says.
bool is_counted(const ir::Node& loop);
// The first extent of the loop's scan outputs.
ir::Extent row_count(const ir::Node& loop);

// first + stride * iteration.
struct Progression {
  ir::Extent first, stride;
};
std::optional<Progression> progression_of(const ir::Extent& extent, const ir::Extent& iteration);

// The result that stacks this value of the body. Null if there is none.
ir::Value* find_rows(const ir::Node& loop, const ir::Value* row);
// The same, but adds one if need be. The value's shape is the same in every iteration.
ir::Value* stack_rows(ir::Node& loop, ir::Value* row);

// Adds a carried value that the body returns as it came, and gives its index. Extents that vary
// become new symbols. The scan outputs are replaced.
size_t add_carried(ir::Node& loop, ir::Value* initial, const ir::Type& type);

// The tensors in a sequence that was made of them.
std::optional<ir::Values> known_elements(const ir::Value* sequence);

// Simplifies, merges and removes dead code. A pass calls it only if it has changed something, so
// that a model with no loops does not pay.
void tidy(ir::Function& function);

// Applies a rewrite to each loop, inner ones first, and tidies if any says that it changed one.
void rewrite_loops(ir::Function& function, bool (*rewrite)(ir::Node& loop));

}  // namespace ringlet::passes
