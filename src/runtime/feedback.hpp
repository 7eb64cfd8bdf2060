// What a stream and a run tell each other about the values that are fed back.
//
// Such a value is never changed and never shown to the caller. So it may be strided and share its
// memory, and the next run may append to it in place.
#pragma once

#include <optional>
#include <vector>

#include "runtime/buffer.hpp"

namespace ringlet::runtime {

class Feedback {
 public:
  // One for each input and each output, set if it is fed back. The run fills in the outputs'.
  std::vector<std::optional<Room>> inputs, outputs;
};

}  // namespace ringlet::runtime
