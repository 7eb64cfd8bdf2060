// Runs a chain of convolutions, pools and maps a few lines of the image at a time, so that what
// passes between them stays in one core's cache. This is how a depthwise convolution is fused with
// its neighbours, and a pool or a batch norm with the convolution beside it.
#pragma once

#include <optional>
#include <vector>

#include "runtime/target.hpp"

namespace ringlet::cpu {

// The chains that are worth it, as one kernel each.
std::vector<runtime::Chain> find_chains(const ir::Region& region, const runtime::Target& target);

// One node of a chain. Its result is [images, lines, ...].
struct Stage {
  // Along the lines, result o reads its first operand's `reach` from o * stride - scalars[0] on.
  struct Slide {
    int64_t stride;
    int64_t reach;
  };
  // An earlier stage's result, or else an operand of the chain.
  struct Source {
    bool is_stage;
    size_t index;
  };

  runtime::Kernel kernel;
  std::string_view primitive;
  std::vector<Source> operands;  // Unless it slides, each has the result's lines or broadcasts.
  std::optional<Slide> slide;
  int64_t line_unit = 1;  // It is quickest on a multiple of this many lines.
  DType dtype;
  ir::Shape shape;
};

// Its result is the last stage's.
runtime::Kernel chain_kernel(std::vector<Stage> stages, int64_t weight_bytes);

}  // namespace ringlet::cpu
