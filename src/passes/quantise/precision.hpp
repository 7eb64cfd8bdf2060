// The target-neutral passes that give up precision, and so run only if they are asked for. Each has
// a file of the same name.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "passes/quantise/ranges.hpp"
#include "support/threads/thread_pool.hpp"

namespace ringlet::passes {

// Fewer weights than this stay in L1, where narrowing them saves less than it costs.
constexpr int64_t min_quantised_weights = 4096;

// These run before composites are expanded.
void quantise_weights(ir::Function& function, ThreadPool& threads);
void allow_rounding(ir::Function& function);

// Runs after batch norms are folded, and before fusion. So must whatever measures the ranges.
void quantise_by_ranges(ir::Function& function, const Ranges& ranges, ThreadPool& threads);
// The node's filters_of(), if it is a product that that pass would take.
std::optional<Tensor> quantisable_filters(const ir::Node& node);

}  // namespace ringlet::passes
