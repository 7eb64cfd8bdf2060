// Follows the extents that have changed through Reshapes whose targets were written for the old
// ones.
//
//   [n, 12, h * w, 64] to [12, 196, 64], where n was 1 and h and w were 14   =>   [12 * n, h * w,
//   64]
//
// Think of a shape as a row of factors. With the old sizes, the input and the target cut the same
// row in different places, and a changed extent belongs to the axis of the target that spans it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/extent.hpp"
#include "onnx/model.hpp"

namespace ringlet::onnx {

struct ValueAxis {
  std::string value;
  int64_t axis = 0;
  bool operator==(const ValueAxis&) const = default;
};

// A new entry for a list of extents: a number, times the extents of some axes.
struct NewExtent {
  size_t position = 0;
  int64_t coefficient = 1;
  std::vector<ValueAxis> factors;
  ir::Extent value;

  bool operator==(const NewExtent& other) const {
    return position == other.position && coefficient == other.coefficient &&
           factors == other.factors;
  }
};

class Regroupings {
 public:
  struct Site {
    const Node& node;
    const Graph* body;                     // Null in the main graph.
    std::span<const Node* const> readers;  // Of its result.
    const std::unordered_map<std::string, const Node*>& producers;
  };

  // `old_sizes` has the number that each changed symbol was.
  explicit Regroupings(const ir::ExtentMap<ir::Extent>& old_sizes) : old_sizes_(old_sizes) {}

  // The entries of the target that must change. It has no 0, and may have a -1. Throws if there is
  // no one answer.
  std::vector<NewExtent> follow(const Site& site, const ir::Shape& input, const ir::Shape& target);

  // A factor of an axis.
  struct Piece {
    ir::Extent now, was;
    ValueAxis source;  // Of one that has changed.
    int lean = 0;      // The side on which the rest of its axis lies: -1 before it, 1 after it.

    bool has_changed() const { return now != was; }
  };

 private:
  // How an earlier Reshape made an extent, which a later one may take apart again.
  struct Merger {
    std::vector<Piece> pieces;
    const Node* node;
    const Graph* body;
  };

  const Merger* find_merger(const Site& site, const ir::Extent& extent) const;
  std::vector<Piece> pieces_of(const Site& site, const ir::Shape& input) const;
  void remember(const Site& site, std::vector<Piece> pieces);

  const ir::ExtentMap<ir::Extent>& old_sizes_;
  ir::ExtentMap<std::vector<Merger>> mergers_;
};

}  // namespace ringlet::onnx
