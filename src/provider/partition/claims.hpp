// Decides which nodes of a graph Ringlet takes. Nothing falls back once they are taken, so a group
// is compiled before it is claimed.
#pragma once

#include <memory>

#include "provider/partition/graph_view.hpp"
#include "provider/partition/support_check.hpp"
#include "provider/run/region.hpp"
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
bool is_open_to_claims(const OrtGraph& graph, GraphReader& reader, SupportCheck& support_check,
                       const Settings& settings);

// Leaves a reason in the view for each node that is in no claim.
std::vector<Claim> make_claims(GraphView& view, GraphReader& reader, SupportCheck& support_check,
                               const Settings& settings);

}  // namespace ringlet::provider
