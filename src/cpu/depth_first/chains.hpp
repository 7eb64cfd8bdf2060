// Depth-first tiling. A chain of convolutions, pools and maps runs on a tile of the image's lines
// at a time, so that what passes between its stages stays in one core's cache. This is how a
// depthwise convolution is fused with its neighbours, and a pool or a batch norm with a
// convolution.
#pragma once

#include <optional>
#include <vector>

#include "lower/target.hpp"

namespace ringlet::cpu {

constexpr std::string_view chain_kind = "chain";  // Of the fusion nodes that hold chains.

// The last pass. It puts each chain that is worth tiling into a fusion node.
void find_chains(ir::Function& function);

// Null unless the node is a convolution or a pool.
const ir::Window* sliding_window(const ir::Node& node);
int64_t weight_bytes_of(const ir::Node& stage);

// One node of a chain. Its result is [images, lines, ...].
struct Stage {
  // Along the lines, result o reads its first operand's `reach` from o * stride - scalars[0] on.
  struct Slide {
    int64_t stride;
    int64_t reach;
  };
  // An earlier stage's result, or else one of the chain's captures.
  struct Source {
    bool is_stage;
    size_t index;
  };

  runtime::Kernel kernel;
  std::string_view primitive;
  std::vector<Source> operands;  // Unless it slides, each has the result's lines or broadcasts.
  std::optional<Slide> slide;
  int64_t line_unit = 1;  // It is quickest on a multiple of this many lines.
  int64_t weight_bytes = 0;
  DType dtype;
  ir::Shape shape;
};

// The stages in a chain's region, each with the target's own kernel.
std::vector<Stage> stages_of(const ir::Region& chain, const lower::Target& target);

// The kernel of such a fusion node. Its result is the last stage's.
runtime::Kernel chain_kernel(const ir::Node& fusion, const lower::Target& target);

}  // namespace ringlet::cpu
