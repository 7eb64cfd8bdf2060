// Cuts a linked program down to some of its outputs.
#pragma once

#include <optional>

#include "runtime/steps.hpp"

namespace ringlet::runtime {

// The same program without the steps that only the other outputs need, which it gives as absent. It
// shares the original's constants. Nothing, if that would skip no work.
std::optional<LinkedProgram> skip_steps(const LinkedProgram& whole,
                                        const std::vector<bool>& wanted);

}  // namespace ringlet::runtime
