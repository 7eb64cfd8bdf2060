// Decides from what an application has asked for whether its session gets Ringlet, and how.
#pragma once

#include "provider/settings.hpp"

namespace ringlet::provider {

struct Choice {
  std::string obstacle;  // Why the session had better be left as it is. Then nothing else is set.
  Owned<OrtSessionOptions> with_ringlet{nullptr, nullptr};
  Owned<OrtSessionOptions> without_ringlet{nullptr, nullptr};  // For a twin.
  std::string twin_obstacle;                                   // Why there can be none.
  std::string remarks;                                         // One a line.
  bool writes_model = false;  // Only a session that compiles nothing can write an optimised model.
};

Choice choose(const OrtEnv& environment, const OrtSessionOptions* asked);

}  // namespace ringlet::provider
