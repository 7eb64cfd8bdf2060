// Which nodes a fused kernel can hold, how its groups share them, and how much work each group has.
#pragma once

#include <optional>
#include <vector>

#include "gpu/hardware.hpp"
#include "ir/analysis/lanes.hpp"

namespace ringlet::gpu::kernels {

// Work is counted in multiply-adds. These are estimates: of what one group gets through while a
// small kernel is launched and runs, and of an element that has several reads, a formula and a
// write.
constexpr int64_t work_of_a_launch = 1 << 16;
constexpr int64_t work_of_an_element = 4;

// Whether the node can be a step of a fused kernel, or needs none there.
bool can_be_fused(const ir::Node& node, const Hardware& hardware);
bool is_held_in_kernels(const ir::Value* value, const Hardware& hardware);
// Whether a fused kernel has the value's strides in its source, rather than as parameters.
bool has_known_strides(const ir::Value* value);

// A group has `size` neighbouring lanes.
struct Tile {
  ir::Lanes lanes;
  int64_t size = 1;
};

// Of one group. No amount overflows: one that would is merely huge.
struct Load {
  ir::Extent elements, multiply_adds;
  int64_t launches = 0;  // That the same work takes when it is not fused.

  ir::Extent work() const { return elements * work_of_an_element + multiply_adds; }
  Load& operator+=(const Load& other);
};

class Share {
 public:
  Share() = default;  // One group has everything.
  explicit Share(const ir::Node& loop);

  const std::vector<Tile>& tiles() const { return tiles_; }
  ir::Extent groups() const;
  ir::Shape largest_part(const ir::Value* value) const;  // That any group has.
  Load load_of(const ir::Node& node) const;              // For a loop, of one iteration.

 private:
  std::vector<Tile> tiles_;
};

}  // namespace ringlet::gpu::kernels
