// What a stream and a run tell each other about the values that are fed back.
//
// Such a value is never shown to the caller. So it may be strided and share its memory, and the
// next run may write to it in place. Its `owner` counts only the values that share that memory.
#pragma once

#include <optional>
#include <vector>

#include "runtime/kv_cache.hpp"

namespace ringlet::runtime {

class Feedback {
 public:
  // One for each input and each output, set if it is fed back. The run fills in the outputs'.
  std::vector<std::optional<CacheState>> inputs, outputs;
  // For each output, whether the run gave a placeholder for it: see onnx/placeholders.hpp.
  std::vector<bool> placeholders;
};

}  // namespace ringlet::runtime
