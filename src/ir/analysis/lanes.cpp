// One rule for each primitive says what a range of its result's lanes reads. Lanes spread forwards
// by those rules from an axis of a carried value, until the carried values agree with what the body
// yields. Then they spread backwards, to the shared values of which only a part is ever read.
#include "ir/analysis/lanes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <concepts>
#include <span>
#include <utility>

namespace ringlet::ir {
namespace {

// Each axis of each carried value is tried, so without a bound the time could be quadratic.
constexpr size_t max_carried_with_lanes = 16;

// What a range along one axis of a node's results reads. Nothing, if the node mixes that axis.
class LaneRule {
 public:
  using Reads = std::optional<std::vector<LaneAxis>>;

  LaneRule(const Node& node, int axis) : node_(node), axis_(axis), rank_(node.result()->rank()) {}

  template <class Primitive>
  Reads operator()(const Primitive& op) const {
    if constexpr (std::same_as<Primitive, Map> || std::same_as<Primitive, Broadcast>) {
      return broadcasting();
    } else if constexpr (std::same_as<Primitive, Concat> || std::same_as<Primitive, ArgReduce> ||
                         std::same_as<Primitive, Cumulative> || std::same_as<Primitive, TopK> ||
                         std::same_as<Primitive, Softmax>) {
      return provided(op.axis != axis_, broadcasting());
    } else {
      return {};
    }
  }

  Reads operator()(const Transpose& op) const { return first_only(op.permutation[axis_]); }

  Reads operator()(const Reshape& op) const {
    const Shape& from = node_.operand(0)->shape();
    const Extent before = product(std::span(op.shape).first(axis_));
    for (int own = 0; own < std::ssize(from); ++own) {
      if (from[own] == op.shape[axis_] && product(std::span(from).first(own)) == before) {
        return first_only(own);
      }
    }
    return {};
  }

  Reads operator()(const Slice& op) const {
    const bool keeps_all = op.starts[axis_] == 0 && op.steps[axis_] == 1 &&
                           op.shape[axis_] == node_.operand(0)->shape()[axis_];
    return provided(keeps_all, first_only(axis_));
  }

  Reads operator()(const Pad& op) const {
    return provided(op.before[axis_] == 0 && op.after[axis_] == 0, first_only(axis_));
  }

  Reads operator()(const Gather& op) const {
    const auto indices = static_cast<int>(node_.operands().size()) - 1;
    const int index_rank = node_.operand(1)->rank();
    if (axis_ < op.axis) return first_only(axis_);
    if (axis_ >= op.axis + index_rank) return first_only(axis_ - index_rank + indices);
    std::vector<LaneAxis> axes(indices + 1, static_cast<int>(axis_ - op.axis));
    axes[0] = std::nullopt;
    return axes;
  }

  // A reduced axis has the extent 1, which is never the number of lanes.
  Reads operator()(const Reduce& /*op*/) const { return broadcasting(); }
  Reads operator()(const MapReduce& /*op*/) const { return broadcasting(); }
  Reads operator()(const LayerNorm& /*op*/) const {
    return provided(axis_ < rank_ - 1, first_only(axis_));
  }
  Reads operator()(const Pool& /*op*/) const { return provided(axis_ == 0, first_only(0)); }
  Reads operator()(const Attention& /*op*/) const {
    return provided(axis_ < rank_ - 2, broadcasting());
  }

  Reads operator()(const MatMul& /*op*/) const {
    std::vector<LaneAxis> axes = broadcasting();
    if (axis_ == rank_ - 1) axes[0] = std::nullopt;
    if (axis_ == rank_ - 2) axes[1] = std::nullopt;
    return axes;
  }

  Reads operator()(const Conv& /*op*/) const {
    std::vector<LaneAxis> axes = broadcasting();
    axes[1] = std::nullopt;
    return provided(axis_ == 0, std::move(axes));
  }

 private:
  static Reads provided(bool holds, std::vector<LaneAxis> axes) {
    return holds ? Reads(std::move(axes)) : std::nullopt;
  }

  std::vector<LaneAxis> first_only(int64_t axis) const {
    std::vector<LaneAxis> axes(node_.operands().size());
    axes.at(0) = static_cast<int>(axis);
    return axes;
  }

  std::vector<LaneAxis> broadcasting() const {
    std::vector<LaneAxis> axes;
    for (const Value* operand : node_.operands()) {
      const int own = axis_ - (rank_ - operand->rank());
      axes.push_back(own >= 0 && operand->shape()[own] != 1 ? LaneAxis(own) : std::nullopt);
    }
    return axes;
  }

  const Node& node_;
  int axis_;
  int rank_;
};

// Whether the node can compute a range along this axis from the parts that the range has.
bool splits_along(const Node& node, int axis, const Lanes& lanes) {
  if (node.result()->shape()[axis] != lanes.count) return false;
  const LaneRule::Reads reads = std::visit(LaneRule(node, axis), node.op);
  if (!reads) return false;
  for (size_t index = 0; index < reads->size(); ++index) {
    const Value* operand = node.operand(index);
    const LaneAxis own = lanes.axis_of(operand);
    if (own && own != (*reads)[index]) return false;
    if ((*reads)[index] && operand->made_by<Packed>() != nullptr) return false;
  }
  return true;
}

void split_results(const Node& node, int axis, Lanes& lanes) {
  for (const Value* result : node.results()) lanes.axes[result] = axis;
}

// Gives the node that mixes the lanes, if one does.
const Node* spread_through(const Region& body, Lanes& lanes) {
  const auto is_split = [&](const Value* value) { return lanes.axes.contains(value); };
  for (const Node& node : body) {
    if (node.is<Yield>() || std::ranges::none_of(node.operands(), is_split)) continue;
    const int rank = node.result_count() > 0 ? node.result()->rank() : 0;
    int axis = 0;
    while (axis < rank && !splits_along(node, axis, lanes)) ++axis;
    if (axis == rank) return &node;
    split_results(node, axis, lanes);
  }
  return nullptr;
}

// Starts from the carried values that are split. Gives the obstacle, or an empty string.
std::string spread_forwards(const Region& body, Lanes& lanes) {
  const Values carried = body.arguments();
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    if (const Node* mixer = spread_through(body, lanes)) {
      return fmt::format("{} mixes the lanes", mixer->traits().name);
    }
    for (size_t index = 0; index < carried.size(); ++index) {
      const LaneAxis next = lanes.axis_of(body.yield().operand(index));
      if (!next) continue;
      const auto [own, is_new] = lanes.axes.emplace(carried[index], *next);
      if (own->second != *next || carried[index]->shape()[*next] != lanes.count) {
        return fmt::format("carried value {} does not keep its lanes", index);
      }
      has_grown |= is_new;
    }
  }
  return {};
}

void split_loop_results(const Node& loop, Lanes& lanes) {
  const Region& body = loop.region();
  for (size_t index = 0; index < loop.result_count(); ++index) {
    const bool is_carried = index < loop.operands().size();
    const Value* inner = is_carried ? body.argument(index) : body.yield().operand(index);
    if (const LaneAxis axis = lanes.axis_of(inner)) {
      lanes.axes[loop.result(index)] = *axis + (is_carried ? 0 : 1);
    }
  }
}

void spread_backwards(const Region& body, Lanes& lanes) {
  std::unordered_map<const Value*, LaneAxis> read_along;  // By all the later nodes.
  for (auto node = body.end(); node != body.begin();) {
    --node;
    if (node->result_count() == 1 && !lanes.axis_of(node->result())) {
      const LaneAxis axis = read_along[node->result()];
      if (axis && splits_along(*node, *axis, lanes)) split_results(*node, *axis, lanes);
    }
    const std::vector<LaneAxis> axes = lanes.operand_axes(*node);
    for (size_t index = 0; index < axes.size(); ++index) {
      LaneAxis& agreed = read_along.emplace(node->operand(index), axes[index]).first->second;
      if (agreed != axes[index]) agreed = std::nullopt;
    }
  }
}

std::string obstacle_to_any_lanes(const Node& loop) {
  if (loop.operands().empty()) return "the loop carries nothing";
  if (loop.operands().size() > max_carried_with_lanes) return "the loop carries too many values";
  const auto are_plain = [](const Values& values) {
    return std::ranges::all_of(values, [](const Value* value) { return value->type.is_plain(); });
  };
  for (const Node& node : loop.region()) {
    if (!node.regions().empty()) return "the body has a region of its own";
    if (node.traits().has(Traits::is_random)) return "each lane would draw its own random numbers";
    if (!are_plain(node.operands()) || !are_plain(node.results())) {
      return "the body has a value that is no plain tensor";
    }
  }
  return {};
}

// Adds the lanes to earlier ones, if they are as many and the body allows both at once.
bool join_earlier(const Region& body, const Value* carried, int axis, std::vector<Lanes>& found) {
  for (Lanes& earlier : found) {
    if (earlier.count != carried->shape()[axis] || earlier.axis_of(carried)) continue;
    Lanes joined = earlier;
    joined.axes[carried] = axis;
    if (!spread_forwards(body, joined).empty()) continue;
    earlier = std::move(joined);
    return true;
  }
  return false;
}

}  // namespace

LaneAxis Lanes::axis_of(const Value* value) const {
  const auto found = axes.find(value);
  return found != axes.end() ? LaneAxis(found->second) : std::nullopt;
}

std::vector<LaneAxis> Lanes::operand_axes(const Node& node) const {
  std::vector<LaneAxis> reads(node.operands().size());
  if (node.is<Loop>() || node.is<Yield>()) {
    const Node& loop = node.is<Loop>() ? node : *node.parent().owner();
    for (size_t index = 0; index < reads.size(); ++index) {
      const bool is_carried = index < loop.operands().size();
      reads[index] = axis_of(is_carried ? loop.region().argument(index) : node.operand(index));
    }
    return reads;
  }
  const LaneAxis axis = node.result_count() > 0 ? axis_of(node.result()) : std::nullopt;
  return axis ? std::visit(LaneRule(node, *axis), node.op).value_or(reads) : reads;
}

LaneSearch find_lanes(const Node& loop) {
  if (std::string obstacle = obstacle_to_any_lanes(loop); !obstacle.empty()) {
    return {.declined = {std::move(obstacle)}};
  }
  const Region& body = loop.region();
  LaneSearch search;
  for (size_t index = 0; index < loop.operands().size(); ++index) {
    const Value* carried = body.argument(index);
    for (int axis = 0; axis < carried->rank(); ++axis) {
      Lanes lanes{carried->shape()[axis], {{carried, axis}}};
      const auto has_it = [&](const Lanes& each) { return each.axis_of(carried) == axis; };
      if (lanes.count == 1 || std::ranges::any_of(search.found, has_it)) continue;
      const bool varies = std::ranges::count(body.binds, lanes.count) > 0;
      const std::string obstacle = varies ? "its extent varies" : spread_forwards(body, lanes);
      if (!obstacle.empty()) {
        search.declined.push_back(
            fmt::format("axis {} of carried value {}: {}", axis, index, obstacle));
      } else if (!join_earlier(body, carried, axis, search.found)) {
        search.found.push_back(std::move(lanes));
      }
    }
  }
  for (Lanes& lanes : search.found) {
    split_loop_results(loop, lanes);
    spread_backwards(body, lanes);
  }
  return search;
}

}  // namespace ringlet::ir
