// Transposes a loop's body so that vectors run along its lanes, where each lane has only a few
// elements. A lane's scalar is then part of a long row, and a sum within each lane adds whole rows.
//
//   loop n (%h: [256, 16]) {                   loop n (%h: [16, 256]) {
//     %g = map %h * %x[i]: [256, 1]     =>       %g = map %h * %x[i]: [1, 256]
//     yield %g, reduce %g axes=[1]               yield %g, transpose(reduce %g axes=[0])
//   }                                          }
#include <algorithm>

#include "cpu/loops/lane_loops.hpp"
#include "passes/layout/axes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// A longer row repays the start of its loop as it is.
constexpr int64_t max_elements_within_lane = 32;
constexpr int64_t min_lanes_in_row = 64;

ir::Extent elements_after(const ir::Shape& shape, int axis) {
  return product(std::span(shape).subspan(axis + 1));
}

Dims axis_to_end(int rank, int axis) {
  Dims permutation = passes::identity_permutation(rank);
  std::rotate(permutation.begin() + axis, permutation.begin() + axis + 1, permutation.end());
  return permutation;
}

// It does if some rows are short, and if no iteration would have to transpose any data.
bool gains_by_moving(const ir::Node& loop, const ir::Lanes& lanes) {
  if (lanes.count.constant().value_or(0) < min_lanes_in_row) return false;
  const ir::Region& body = loop.region();
  bool has_short_rows = false;
  for (const ir::Node& node : body) {
    if (node.traits().has(ir::Traits::view)) continue;
    const std::vector<ir::LaneAxis> axes = lanes.operand_axes(node);
    const bool can_turn = node.is<ir::Map>() || node.is<ir::Reduce>() || node.is<ir::MapReduce>();
    for (size_t index = 0; index < axes.size(); ++index) {
      if (!axes[index]) continue;
      if (!can_turn && !node.is<ir::Yield>()) return false;
      const ir::Value* operand = node.operand(index);
      const ir::Extent within = elements_after(operand->shape(), *axes[index]);
      if (within == 1) continue;
      const bool is_scan_output = node.is<ir::Yield>() && index >= loop.operands().size();
      const bool is_view =
          operand->producer() != nullptr && operand->producer()->traits().has(ir::Traits::view);
      const bool stays_as_it_is =
          &operand->region() == &body && (is_view || !lanes.axis_of(operand));
      if (is_scan_output || stays_as_it_is || within.range().high > max_elements_within_lane) {
        return false;
      }
      has_short_rows = true;
    }
  }
  return has_short_rows;
}

class LaneMover {
 public:
  LaneMover(ir::Node& loop, const ir::Lanes& lanes) : loop_(loop), lanes_(lanes) {}

  void run() {
    ir::Region& body = loop_.region();
    std::vector<std::pair<ir::Node*, int>> computations;
    for (ir::Node& node : body) {
      if (!node.traits().needs_kernel()) continue;
      const ir::LaneAxis axis = lanes_.axis_of(node.result());
      if (axis) computations.emplace_back(&node, *axis);
    }
    std::vector<Dims> permutations;
    for (size_t index = 0; index < loop_.operands().size(); ++index) {
      const int rank = body.argument(index)->rank();
      const ir::LaneAxis axis = lanes_.axis_of(body.argument(index));
      const Dims& order = permutations.emplace_back(axis ? axis_to_end(rank, *axis)
                                                         : passes::identity_permutation(rank));
      loop_.set_operand(index, transposed(loop_, loop_.operand(index), order));
      retype(*body.argument(index), order, *body.begin());
      retype(*loop_.result(index), order, *loop_.next());
    }
    for (const auto& [node, axis] : computations) turn(*node, axis);
    ir::Node& yield = body.yield();
    for (size_t index = 0; index < permutations.size(); ++index) {
      yield.set_operand(index, transposed(yield, yield.operand(index), permutations[index]));
    }
  }

 private:
  static ir::Value* transposed(ir::Node& before, ir::Value* value, const Dims& order) {
    ir::Builder builder = passes::builder_before(before);
    return builder.add(ir::Transpose{order}, {passes::with_rank(builder, value, order.size())});
  }

  // The value's users get it back as it was.
  void retype(ir::Value& value, const Dims& order, ir::Node& before) const {
    if (std::ranges::is_sorted(order)) return;
    const std::vector<ir::Use> uses(value.uses().begin(), value.uses().end());
    value.type.shape = passes::permuted(value.shape(), order);
    ir::Builder builder(before);
    builder.origins = loop_.origins;
    ir::Value* back = builder.insert(ir::Transpose{passes::inverse(order)}, {&value}).result();
    for (const ir::Use& use : uses) use.node->set_operand(use.operand, back);
  }

  // A captured matrix is transposed in memory once, before the loop.
  ir::Value* turned_operand(ir::Node& node, ir::Value* operand, const Dims& order) const {
    if (&operand->region() == &loop_.region()) return transposed(node, operand, order);
    const ir::Shape shape = passes::with_rank(operand->shape(), order.size());
    const auto axis = static_cast<int>(order.back());
    ir::Value* view = transposed(loop_, operand, order);
    if (shape[axis] == 1 || elements_after(shape, axis) == 1) return view;
    ir::Formula identity;
    identity.operand(0, view->dtype());
    return ir::Builder(loop_).insert(ir::Map{identity, view->shape()}, {view}).result();
  }

  void turn(ir::Node& node, int axis) const {
    const Dims order = axis_to_end(node.result()->rank(), axis);
    if (std::ranges::is_sorted(order)) return;
    const Dims back = passes::inverse(order);
    ir::Values operands;
    for (ir::Value* operand : node.operands()) {
      operands.push_back(turned_operand(node, operand, order));
    }
    ir::Builder builder(node);
    const auto* fused = node.as<ir::MapReduce>();
    if (const ir::Map* map = fused != nullptr ? &fused->map : node.as<ir::Map>()) {
      const ir::Map turned{map->formula, passes::permuted(map->shape, order)};
      operands = builder.insert(turned, operands).results();
    }
    if (const ir::Reduce* reduce = fused != nullptr ? &fused->reduce : node.as<ir::Reduce>()) {
      ir::Reduce turned = *reduce;
      for (int64_t& reduced : turned.axes) reduced = back[reduced];
      operands = builder.insert(turned, operands).results();
    }
    node.result()->replace_uses_with(builder.insert(ir::Transpose{back}, operands).result());
  }

  ir::Node& loop_;
  const ir::Lanes& lanes_;
};

}  // namespace

void move_lanes_last(ir::Function& function) {
  for (ir::Node* node : function.nodes()) {
    for (const auto& region : node->regions()) move_lanes_last(*region);
    if (!node->is<ir::Loop>()) continue;
    const std::optional<ir::Lanes> lanes = lanes_to_fuse(*node);
    if (lanes && gains_by_moving(*node, *lanes)) LaneMover(*node, *lanes).run();
  }
}

}  // namespace ringlet::cpu
