// Finds the epilogues that a vendor's library can apply by itself.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace ringlet::gpu {

// relu(sum + addend + ...), where each addend is an operand of the node and has the result's type.
struct SimpleEpilogue {
  std::vector<size_t> addends;
  bool has_relu = false;
};

// The node is a matmul or a conv.
std::optional<SimpleEpilogue> simple_epilogue(const ir::Node& node, const ir::Formula& formula);

}  // namespace ringlet::gpu
