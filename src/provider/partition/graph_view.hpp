// The nodes of one graph with the edges between them, and the groups that may be cut from it.
#pragma once

#include <string>
#include <unordered_map>

#include "provider/host/graph_reader.hpp"
#include "provider/host/replacements.hpp"

namespace ringlet::provider {

using Group = std::vector<size_t>;  // Positions in a view, rising.

class GraphView {
 public:
  GraphView(const OrtGraph& graph, Replacements& replacements);

  bool is_main() const { return is_main_; }
  size_t size() const { return entries_.size(); }
  const OrtNode& node(size_t position) const { return *entries_[position].node; }

  // Why a node is left to the host. Empty unless it is.
  const std::string& reason(size_t position) const { return entries_[position].reason; }
  bool is_declined(size_t position) const { return !reason(position).empty(); }
  void decline(size_t position, std::string reason);

  // Declines the nodes whose sequences or optionals would have to cross the group's boundary.
  void decline_stranded_containers(const Group& group);
  // The same for every value that cannot be in device memory.
  void decline_host_values(const Group& group);

  // Cuts the nodes of a group that are not declined into few groups, such that no path leaves one
  // and comes back. No path may do so with the given group.
  std::vector<Group> split(const Group& group) const;

  Values reads_from_outside(const Group& group) const;  // Captures included.
  Values writes_to_outside(const Group& group) const;

  // Whether this graph or one around it holds the value as a constant.
  bool is_constant(const OrtValueInfo& value) const;
  // Whether it serves only as a condition or a trip count, whose rank has no effect.
  bool is_only_control(const OrtValueInfo& value) const;

 private:
  struct Entry {
    const OrtNode* node;
    Values reads;
    Values writes;
    std::string reason;
  };
  struct Edge {
    std::optional<size_t> writer;
    std::vector<size_t> readers;
    bool is_argument = false;
    bool is_result = false;
  };

  bool keeps(const Group& group, std::optional<size_t> position) const;
  bool is_read_outside(const Group& group, const Edge& edge) const;

  Replacements& replacements_;
  bool is_main_;
  std::vector<Entry> entries_;
  std::unordered_map<const OrtValueInfo*, Edge> edges_;
};

}  // namespace ringlet::provider
