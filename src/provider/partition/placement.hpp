// The account of where a session's nodes run, and why.
#pragma once

#include <map>
#include <span>
#include <unordered_set>

#include "provider/partition/claims.hpp"

namespace ringlet::provider {

class Placement {
 public:
  void note_reasons(const GraphView& view);
  void note_compiled(const Claim& claim);

  // Counts the whole model, as it will be once the main graph's claims are compiled.
  void settle(const OrtGraph& main, std::span<const Claim> claims);

  bool is_whole() const { return declined_.empty(); }
  // Whether the host may yet replace a node by a function's body, and ask again.
  bool is_provisional() const { return is_provisional_; }

  int64_t claimed() const { return claimed_.nodes; }
  int64_t total() const;
  std::string reasons() const;  // For the report of `ringlet exec`, one a line.
  std::string summary() const;  // One line.
  std::string json() const;     // The fields of ringlet.provider.Placement.

 private:
  struct Count {
    int64_t nodes = 0;
    int64_t regions = 0;
  };
  struct Declined {
    int64_t nodes = 0;
    std::string first;
  };

  void count_declined(const OrtGraph& graph, const std::unordered_set<const OrtNode*>& claimed);

  // By title, since the host shows a body again as new objects.
  std::unordered_map<std::string, std::string> reasons_;
  Count compiled_;
  Count claimed_;
  std::map<std::string, Declined> declined_;
  bool is_provisional_ = false;
};

}  // namespace ringlet::provider
