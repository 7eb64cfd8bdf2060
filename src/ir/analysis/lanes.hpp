// The independent lanes of a loop: an axis along which its body never mixes elements, as the
// channels of a selective scan or the batch of an LSTM.
//
// Any range of the lanes can then go through all the iterations by itself. Each value of the body
// is one of two kinds. A *split* value has a lane axis, and the range computes only its own part of
// it, from its own parts of other values. A *shared* value depends on no split one, and so every
// range can compute or read all of it. Captures are shared, and each use of one has its own axis.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace ringlet::ir {

using LaneAxis = std::optional<int>;  // With none, all of the value is meant.

struct Lanes {
  // How many there are. It is the very extent of each lane axis, and the same in every iteration.
  Extent count;
  // The split values: arguments of the body, results of its nodes, and results of the loop.
  std::unordered_map<const Value*, int> axes;

  LaneAxis axis_of(const Value* value) const;
  // For the loop, its yield or a node of its body: along which axis a range of lanes reads just its
  // own part of each operand. That is a split operand's lane axis. On a shared operand the extent
  // there is `count` when run, or else 1, which broadcasts.
  std::vector<LaneAxis> operand_axes(const Node& node) const;
};

struct LaneSearch {
  std::vector<Lanes> found;  // Each splits a carried value on an axis that no earlier does.
  std::vector<std::string> declined;  // Why not the loop at all, or why not each other axis.
};

// A body with lanes has only plain tensors, no regions and nothing random. Whatever binds a symbol
// there reads only shared values, so all lanes agree on every extent, check and end of the loop.
// No packed constant is read in part.
LaneSearch find_lanes(const Node& loop);

}  // namespace ringlet::ir
