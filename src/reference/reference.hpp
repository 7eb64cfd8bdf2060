// The reference target: a naive evaluator that defines what each primitive means.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.hpp"
#include "support/run_control.hpp"

namespace ringlet::reference {

// Runs a deferred node on these operands.
using RunDeferred = std::function<std::vector<Datum>(
    const ir::Node& node, std::span<const Datum> operands, const RunControl& control)>;

// Runs a function that has no composites. The inputs have the types of its arguments.
std::vector<Datum> run(const ir::Function& function, std::span<const Datum> inputs,
                       const RunControl& control = {}, const RunDeferred& run_deferred = {});

// Computes one primitive from tensors to tensors, other than a composite. Every extent in `op` is a
// constant. Operands and results may be strided, and a result may share an operand's memory.
std::vector<Tensor> compute(const ir::Op& op, std::span<const Tensor> operands);

}  // namespace ringlet::reference
