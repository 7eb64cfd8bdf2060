// Says of one node whether Ringlet can run it, by importing it alone.
//
// The host asks about a body before its parent, so whether to leave a body for its parent must be
// known before anything is compiled. Compiling also misses a node whose import waits for a rank.
#pragma once

#include <string>
#include <unordered_map>

#include "provider/host/graph_reader.hpp"
#include "provider/host/replacements.hpp"

namespace ringlet::provider {

class SupportCheck {
 public:
  explicit SupportCheck(Replacements& replacements) : replacements_(replacements) {}

  // Why the node, or any node in its bodies, cannot run. Empty if they all can.
  std::string objection(const OrtNode& node, GraphReader& reader);

 private:
  std::string own_objection(const OrtNode& node, GraphReader& reader);

  Replacements& replacements_;
  // By the node's trial model, which has no names, so a model has few however often it is asked.
  std::unordered_map<std::string, std::string> verdicts_;
};

// A reason has one line, but a cause may have more.
std::string first_line(std::string_view message);

}  // namespace ringlet::provider
