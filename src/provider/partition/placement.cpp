#include "provider/partition/placement.hpp"

#include "provider/memory/listing.hpp"
#include "tools/describe.hpp"
#include "tools/json.hpp"

namespace ringlet::provider {
namespace {

bool may_be_function(std::string_view domain) {
  return !domain.empty() && !domain.starts_with("ai.onnx") && !domain.starts_with("com.microsoft");
}

}  // namespace

void Placement::note_reasons(const GraphView& view) {
  for (size_t position = 0; position < view.size(); ++position) {
    if (!view.is_declined(position)) continue;
    // A node that the host has taken since an earlier question keeps the reason that it had then.
    std::string& reason = reasons_[title_of(view.node(position))];
    if (reason.empty() || owner_of(view.node(position)).empty()) {
      reason = view.reason(position);
    }
  }
}

void Placement::note_compiled(const Claim& claim) {
  compiled_.nodes += claim.node_count;
  ++compiled_.regions;
}

void Placement::settle(const OrtGraph& main, std::span<const Claim> claims) {
  claimed_ = compiled_;
  std::unordered_set<const OrtNode*> nodes;
  for (const Claim& claim : claims) {
    claimed_.nodes += claim.node_count;
    ++claimed_.regions;
    nodes.insert(claim.nodes.begin(), claim.nodes.end());
  }
  declined_.clear();
  is_provisional_ = false;
  count_declined(main, nodes);
}

void Placement::count_declined(const OrtGraph& graph,
                               const std::unordered_set<const OrtNode*>& claimed) {
  for (const OrtNode* node : nodes_in(graph)) {
    if (claimed.contains(node) || owner_of(*node) == listing_for(owner_of(*node)).name) continue;
    const std::string title = title_of(*node);
    const auto reason = reasons_.find(title);
    Declined& alike =
        declined_[reason != reasons_.end() ? reason->second : "in the body of a declined node"];
    if (alike.nodes++ == 0) alike.first = title;
    is_provisional_ |= may_be_function(domain_of(*node));
    for (const Body& body : bodies_of(*node)) count_declined(*body.graph, claimed);
  }
}

int64_t Placement::total() const {
  int64_t total = claimed_.nodes;
  for (const auto& [reason, alike] : declined_) total += alike.nodes;
  return total;
}

std::string Placement::reasons() const {
  if (total() == 0) return "ONNX Runtime reduced it to constants";
  std::vector<std::string> lines;
  for (const auto& [reason, alike] : declined_) {
    lines.push_back(fmt::format("{} ({})", reason, tools::counted(alike.nodes, "node")));
  }
  return tools::join(lines, "\n");
}

std::string Placement::summary() const {
  std::string line =
      fmt::format("Ringlet runs {} of {}", claimed_.nodes, tools::counted(total(), "node"));
  if (claimed_.regions > 0) line += ", as " + tools::counted(claimed_.regions, "fused node");
  std::string_view separator = ". Declined: ";
  for (const auto& [reason, alike] : declined_) {
    line += fmt::format("{}{} ({}", std::exchange(separator, "; "), reason, alike.first);
    line += alike.nodes > 1 ? fmt::format(" and {} more)", alike.nodes - 1) : ")";
  }
  return line;
}

std::string Placement::json() const {
  using tools::Json;
  Json counts = Json::object();
  for (const auto& [reason, alike] : declined_) counts.set(reason, alike.nodes);
  return Json::object({{"claimed", claimed_.nodes},
                       {"total", total()},
                       {"regions", claimed_.regions},
                       {"declined", counts},
                       {"reasons", reasons()},
                       {"summary", summary()}})
      .dump();
}

}  // namespace ringlet::provider
