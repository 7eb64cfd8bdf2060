// The lanes of a whole function: whether it treats the rows of a batch independently, so that runs
// on separate rows may be merged into one.
#pragma once

#include "ir/analysis/lanes.hpp"

namespace ringlet::ir {

struct BatchLanes {
  // The axis of each output that has an equal part for each row, in order. An output with none is
  // the same whatever the rows are.
  std::vector<LaneAxis> outputs;
  std::string obstacle;  // If this is not empty, nothing was proved.
};

// `rows` is a symbol that the function binds, and the extent of one axis of some of its arguments.
// With no obstacle, a row's part of the outputs depends neither on the other rows nor on how many
// they are. One row may still make a run fail.
BatchLanes find_batch_lanes(const Function& function, const Extent& rows);

}  // namespace ringlet::ir
