// The target-neutral passes that give up precision, and so run only if they are asked for. Each has
// a file of the same name.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "passes/ranges.hpp"
#include "support/thread_pool.hpp"

namespace ringlet::passes {

// Fewer weights than this stay in L1, where narrowing them saves less than it costs.
constexpr int64_t least_quantised_weights = 4096;

// Runs before composites are expanded.
void quantise_weights(ir::Function& function, ThreadPool& threads);

// Runs after batch norms are folded, and before fusion. So must whatever measures the ranges.
void quantise_by_ranges(ir::Function& function, const Ranges& ranges, ThreadPool& threads);
// The node's filters_of(), if it is a product that that pass would take.
std::optional<Tensor> quantisable_filters(const ir::Node& node);

}  // namespace ringlet::passes
