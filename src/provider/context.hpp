// EPContext nodes: the host's way to save a compiled model. Ours hold or name a .ringlet file.
#pragma once

#include "provider/partition/claims.hpp"

namespace ringlet::provider {

bool is_our_context(const OrtNode& node);

// `graph` holds just the one node.
Model load_context(const OrtGraph& graph, const Settings& settings);

// The node that stands for `fused` in the saved model. The caller owns it. `serial` tells a
// session's files apart.
OrtNode* save_context(const OrtGraph& graph, const OrtNode& fused, const Claim& claim,
                      int64_t serial, const Settings& settings);

}  // namespace ringlet::provider
