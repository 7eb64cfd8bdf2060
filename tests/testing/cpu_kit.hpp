// Runs IR on the CPU target, on every instruction set and on 1 and 3 threads, and compares the
// results with the reference target's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/builder/expr.hpp"
#include "testing/tensors.hpp"

namespace ringlet::testing {

// Calls `body` with each available instruction set in force, and then restores the first.
void for_each_isa(const std::function<void()>& body);

using Inputs = std::vector<Tensor>;
// Computes a function's results from its arguments.
using Body = std::function<ir::Exprs(const ir::Exprs& arguments)>;

// Each of these gives the first difference, or nothing. Use as CHECK(cpu_difference(...) == "").

// With all the target's passes. The function is compiled once and run on each set of inputs in
// turn: an extent on which the sets disagree is a symbol.
std::string cpu_difference(const Body& body, const std::vector<Inputs>& runs,
                           Tolerance tolerance = {});

// One primitive with no passes, so that its kernel sees just what is given. Each operand is once
// dense, and once a view whose axes are shuffled, stepped and reversed at random.
std::string kernel_difference(const ir::Op& op, const Inputs& operands, Random& random,
                              Tolerance tolerance = {});

// A shape of between `min_rank` and 4 axes, mostly with awkward extents and now and then empty.
Dims random_shape(Random& random, int min_rank = 0);

// Replaces about one f32 element in 16 with a NaN, an infinity or a zero.
Tensor with_special_values(const Tensor& tensor, Random& random);

}  // namespace ringlet::testing
