// Launches a fused kernel. A loop that would run for long takes several launches, between which its
// state stays on the device: a display driver resets a GPU whose kernel takes seconds, and only the
// host can see that a run has been cancelled.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

// The kernel's parameters are named in{operand}, out{result}, symbol{n} and stride{n}. Its scratch
// memory opens with a LoopStatus, and then has each group's words.
struct FusedProgram {
  // The scalars open with these, which the symbols follow.
  enum Scalar : uint8_t { groups, group_words, work, multiply_adds, count, first_symbol };
  enum class Kind : uint8_t { steps, counted_loop, while_loop };

  Routine routine;
  Kind kind = Kind::steps;
  std::vector<size_t> operands;                 // Those that it takes.
  std::vector<std::pair<size_t, int>> strides;  // An operand and an axis.
  std::vector<bool> is_scan_output;             // For each result. A launch has only its own rows.
  size_t symbol_count = 0;
  bool may_fail = false;
};

// What a launch of a while loop leaves for the host.
struct LoopStatus {
  int64_t iterations = 0;  // Of all the launches so far.
  int64_t continues = 1;
};

runtime::Kernel fused_launcher(FusedProgram program);

}  // namespace ringlet::gpu::kernels
