// Decides which nodes of a graph Ringlet takes. Nothing falls back once they are taken, so a group
// is compiled before it is claimed.
#pragma once

#include <memory>

#include "provider/outline.hpp"
#include "provider/region.hpp"
#include "provider/screen.hpp"
#include "provider/settings.hpp"

namespace ringlet::provider {

struct Claim {
  Nodes nodes;
  int64_t node_count = 0;  // With those in bodies.
  bool holds_its_constants = true;
  // The host's names for the region's inputs and outputs.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // The host saves only constants that are some node's input, and so would lose those that only
  // its own nodes' bodies read. An EPContext node lists these after its inputs, and ignores them.
  std::vector<std::string> kept_constants;
  std::unique_ptr<Region> region;  // Null for an EPContext node, which is loaded later.
};

// Whether to claim anything in a graph. A body is left alone if its parent may be claimed whole.
bool is_open_to_claims(const OrtGraph& graph, GraphReader& reader, Screen& screen,
                       const Settings& settings);

// Leaves a reason in the outline for each node that is in no claim.
std::vector<Claim> make_claims(Outline& outline, GraphReader& reader, Screen& screen,
                               const Settings& settings);

}  // namespace ringlet::provider
