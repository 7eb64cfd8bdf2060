// Puts each loop that has independent lanes into a fusion node, and restates it for any slice of
// the lanes. The region's two `let`s name the slice that is all of them, so its meaning is as it
// was. The kernel gives them other values.
//
//   %y = loop n (%h = %h0) {            %y = fusion kind="lanes" {
//     yield map %h * %a          =>       let first = 0
//   }                                     let width = 256
//                                         yield loop n (%h = %h0[first : first + width]) {
//                                           yield map %h * %a[first : first + width]
//                                         }
//                                       }
#include <algorithm>

#include "cpu/loops/lane_loops.hpp"
#include "passes/layout/axes.hpp"
#include "passes/loops/loops.hpp"

namespace ringlet::cpu {
namespace {

// Stands for an unknown number of lanes, which is usually a batch.
constexpr int64_t typical_lane_count = 8;
// With fewer elements in its largest value, a body's time is in its calls and not in its lanes.
constexpr double min_lane_elements = 512;

// The kernel prepares each node once. So only offsets, checks and scalars may follow the iteration.
// A check that does not follow it may be what makes a later shape valid.
bool is_steady(const ir::Node& node, const passes::Symbols& iteration) {
  const auto has_strings = [](const ir::Value* value) { return value->dtype() == DType::string; };
  if (!node.binds.empty() || std::ranges::any_of(node.results(), has_strings) ||
      std::ranges::any_of(node.operands(), has_strings)) {
    return false;
  }
  const auto varies = [&](const ir::Extent& extent) { return passes::mentions(extent, iteration); };
  if (const auto* check = node.as<ir::Check>()) return varies(check->condition);
  if (const auto* slice = node.as<ir::Slice>()) {
    return std::ranges::none_of(slice->shape, varies) && std::ranges::none_of(slice->steps, varies);
  }
  if (node.is<ir::FromScalars>() || node.is<ir::Yield>()) return true;
  // Step by step, a scatter updates a carried value in place, and convolutions make chains.
  if (node.is<ir::Scatter>() || node.is<ir::Conv>()) return false;
  return !node.traits().has(ir::Traits::structural) && !passes::mentions(node, iteration);
}

bool repays_slicing(const ir::Node& loop, const ir::Lanes& lanes) {
  return std::ranges::any_of(loop.region(), [&](const ir::Node& node) {
    if (!node.traits().needs_kernel() || !lanes.axis_of(node.result())) return false;
    const ir::Shape& shape = node.result()->shape();
    return !ir::constants(shape) || passes::typical_size(shape, 1) >= min_lane_elements;
  });
}

class LaneSlicer {
 public:
  LaneSlicer(ir::Node& loop, const ir::Lanes& lanes) : loop_(loop), lanes_(lanes) {}

  void run() {
    ir::Region& body = loop_.region();
    ir::Node& fusion = enclose();
    // The axes are found while the types are still those that the analysis saw.
    std::vector<std::pair<ir::Node*, std::vector<ir::LaneAxis>>> readers;
    readers.emplace_back(&loop_, lanes_.operand_axes(loop_));
    for (ir::Node* node : body.nodes()) {
      if (node->traits().has(ir::Traits::constant)) {
        node->move_to(fusion.parent(), &fusion);
      } else {
        readers.emplace_back(node, lanes_.operand_axes(*node));
        if (node->traits().needs_kernel()) merge_origins(fusion.origins, node->origins);
      }
    }
    for (ir::Value* argument : body.arguments()) narrow(*argument);
    for (const auto& [node, axes] : readers) {
      for (size_t index = 0; index < axes.size(); ++index) {
        if (axes[index] && !lanes_.axis_of(node->operand(index))) slice(*node, index, *axes[index]);
      }
      for (ir::Value* result : node->results()) narrow(*result);
    }
  }

 private:
  static void let(const ir::Extent& symbol, const ir::Extent& value, ir::Node& before) {
    ir::Node& node = before.parent().insert(ir::Let{value}, {}, &before);
    node.binds = {symbol};
    node.origins = before.origins;
  }

  ir::Node& enclose() {
    let(loop_.binds[0], max(loop_.as<ir::Loop>()->count, 0), loop_);
    loop_.binds[0] = ir::Extent::symbol(loop_.binds[0].range());
    ir::Node& fusion = loop_.parent().insert(ir::Fusion{std::string(lanes_kind)}, {}, &loop_);
    fusion.origins = loop_.origins;
    ir::Region& region = fusion.add_region();
    loop_.move_to(region);
    let(first_, 0, loop_);
    let(width_, lanes_.count, loop_);
    for (ir::Value* result : loop_.results()) {
      result->replace_uses_with(fusion.add_result(result->type));
    }
    region.insert(ir::Yield{}, loop_.results()).origins = loop_.origins;
    return fusion;
  }

  void slice(ir::Node& reader, size_t index, int axis) const {
    ir::Value* whole = reader.operand(index);
    ir::Slice op{ir::Extents(whole->rank(), 0), ir::Extents(whole->rank(), 1), whole->shape()};
    const ir::Extent repeats = op.shape[axis] == lanes_.count ? 0 : equal(op.shape[axis], 1);
    op.starts[axis] = select(repeats, 0, first_);
    op.shape[axis] = select(repeats, 1, width_);
    ir::Node& part = reader.parent().insert(op, {whole}, &reader);
    part.origins = loop_.origins;
    reader.set_operand(index, part.add_result(ir::Type::tensor(whole->dtype(), op.shape)));
  }

  void narrow(ir::Value& value) const {
    const ir::LaneAxis axis = lanes_.axis_of(&value);
    if (!axis) return;
    value.type.shape[*axis] = width_;
    if (value.producer() == nullptr) return;
    for (const ir::Field& field : fields_of(value.producer()->op)) {
      if (field.name == "shape") (*std::get<ir::Extents*>(field.value))[*axis] = width_;
    }
  }

  ir::Node& loop_;
  const ir::Lanes& lanes_;
  ir::Extent first_ = ir::Extent::symbol(ir::axis_range, "first");
  ir::Extent width_ = ir::Extent::symbol(ir::axis_range, "width");
};

}  // namespace

std::optional<ir::Lanes> lanes_to_fuse(const ir::Node& loop) {
  const ir::Region& body = loop.region();
  if (!passes::is_counted(loop) || body.binds.size() > 1 || loop.binds.size() > 1) return {};
  const passes::Symbols iteration{body.binds[0]};
  const auto stays_steady = [&](const ir::Node& node) { return is_steady(node, iteration); };
  if (!std::ranges::all_of(body, stays_steady)) return {};
  std::vector<ir::Lanes> found = ir::find_lanes(loop).found;
  std::erase_if(found, [&](const ir::Lanes& lanes) { return !repays_slicing(loop, lanes); });
  if (found.empty()) return {};
  return *std::ranges::max_element(found, {}, [](const ir::Lanes& lanes) {
    return lanes.count.constant().value_or(typical_lane_count);
  });
}

void fuse_lane_loops(ir::Function& function) {
  for (ir::Node* node : function.nodes()) {
    for (const auto& region : node->regions()) fuse_lane_loops(*region);
    if (!node->is<ir::Loop>()) continue;
    if (const std::optional<ir::Lanes> lanes = lanes_to_fuse(*node))
      LaneSlicer(*node, *lanes).run();
  }
}

}  // namespace ringlet::cpu
