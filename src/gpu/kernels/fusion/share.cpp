#include "gpu/kernels/fusion/share.hpp"

#include <algorithm>

#include "gpu/kernels/fusion/step.hpp"
#include "gpu/kernels/kernels.hpp"
#include "gpu/kernels/weights.hpp"

namespace ringlet::gpu::kernels {
namespace {

ir::Extent capped_product(std::span<const ir::Extent> factors, ir::Extent total = 1) {
  for (const ir::Extent& factor : factors) total = min(total * factor, ir::longest_axis);
  return total;
}

// As good as an unknown extent's value, for comparing sizes.
double likely_elements(const ir::Shape& shape) {
  double count = 1;
  for (const ir::Extent& extent : shape) {
    count *= static_cast<double>(extent.constant().value_or(group_size));
  }
  return count;
}

// Any layout of the operand serves such a reshape, so it is never a copy.
bool changes_only_unit_axes(const ir::Node& reshape) {
  ir::Shape from = reshape.operand(0)->shape();
  ir::Shape to = reshape.result()->shape();
  std::erase(from, 1);
  std::erase(to, 1);
  return from == to;
}

bool cross(const ir::Lanes& a, const ir::Lanes& b) {
  return std::ranges::none_of(a.axes,
                              [&](auto& own) { return b.axis_of(own.first) == own.second; });
}

// The extents that each element of the result is combined over.
ir::Shape combined_extents(const ir::Node& node) {
  const auto on = [](const ir::Shape& shape, DimsView axes) {
    ir::Shape extents;
    for (const int64_t axis : axes) extents.push_back(shape[axis]);
    return extents;
  };
  if (const auto* op = node.as<ir::MapReduce>()) return on(op->map.shape, op->reduce.axes);
  if (const auto* op = node.as<ir::Reduce>()) return on(node.operand(0)->shape(), op->axes);
  if (const auto* op = node.as<ir::ArgReduce>()) return {node.operand(0)->shape()[op->axis]};
  if (const auto* op = node.as<ir::Pool>()) return ir::shape_of(op->kernel);
  if (node.is<ir::MatMul>()) return {node.operand(0)->shape().back()};
  if (!node.is<ir::Conv>()) return {};
  return {node.operand(1)->shape().begin() + 1, node.operand(1)->shape().end()};
}

}  // namespace

bool is_held_in_kernels(const ir::Value* value, const Hardware& hardware) {
  const DType dtype = value->dtype();
  const auto* packed = value->made_by<ir::Packed>();
  return value->type.is_plain() && dtype != DType::string && dtype != DType::c64 &&
         dtype != DType::c128 && (dtype != DType::f64 || hardware.has_f64) &&
         (packed == nullptr || packed->format == Weights::format);
}

bool can_be_fused(const ir::Node& node, const Hardware& hardware) {
  const auto is_held = [&](const ir::Value* value) { return is_held_in_kernels(value, hardware); };
  if (!std::ranges::all_of(node.operands(), is_held) ||
      !std::ranges::all_of(node.results(), is_held)) {
    return false;
  }
  // It may be a KV cache, which the runtime appends to without a copy.
  if (const auto* concat = node.as<ir::Concat>()) {
    if (!node.operand(0)->shape()[concat->axis].is_constant()) return false;
  }
  if (node.traits().needs_kernel()) return has_step(node) && has_kernel(node, hardware);
  return node.traits().has(ir::Traits::view | ir::Traits::constant) || node.is<ir::Move>() ||
         node.is<ir::FromScalars>() || node.is<ir::ToHost>() || node.is<ir::Let>() ||
         node.is<ir::Check>() || node.is<ir::Yield>();
}

bool has_known_strides(const ir::Value* value) {
  const ir::Node* node = value->producer();
  if (node == nullptr || node->is<ir::Concat>()) return false;
  if (const Tensor* constant = constant_of(value)) return constant->is_dense();
  return node->traits().needs_kernel() || node->is<ir::Packed>() || node->is<ir::Move>();
}

Load& Load::operator+=(const Load& other) {
  elements = elements + other.elements;
  multiply_adds = multiply_adds + other.multiply_adds;
  launches += other.launches;
  return *this;
}

// Only lanes that split the largest carried value are used, as any others would have several groups
// compute all of it. A group takes enough of them to give each thread an element.
Share::Share(const ir::Node& loop) {
  const ir::Values carried = loop.region().arguments();
  if (carried.empty()) return;
  const ir::Value* state = *std::ranges::max_element(
      carried, {}, [](const ir::Value* value) { return likely_elements(value->shape()); });
  ir::Shape of_one_lane = state->shape();
  for (ir::Lanes& lanes : find_lanes(loop).found) {
    const ir::LaneAxis axis = lanes.axis_of(state);
    const auto crosses = [&](const Tile& tile) { return cross(tile.lanes, lanes); };
    if (!axis || !std::ranges::all_of(tiles_, crosses)) continue;
    of_one_lane[*axis] = 1;
    tiles_.push_back({std::move(lanes)});
  }
  std::ranges::sort(tiles_, std::greater(), [&](auto& tile) { return tile.lanes.axis_of(state); });
  auto room = static_cast<int64_t>(group_size / std::max(likely_elements(of_one_lane), 1.0));
  for (Tile& tile : tiles_) {
    tile.size = std::max<int64_t>(std::min(room, tile.lanes.count.range().high), 1);
    room /= tile.size;
  }
}

ir::Extent Share::groups() const {
  ir::Extents counts;
  for (const Tile& tile : tiles_) counts.push_back(ceil_div(tile.lanes.count, tile.size));
  return capped_product(counts);
}

ir::Shape Share::largest_part(const ir::Value* value) const {
  ir::Shape shape = value->shape();
  for (const auto& [lanes, size] : tiles_) {
    if (const ir::LaneAxis axis = lanes.axis_of(value)) {
      shape[*axis] = size == 1 ? 1 : min(lanes.count, size);
    }
  }
  return shape;
}

Load Share::load_of(const ir::Node& node) const {
  if (node.is<ir::Loop>()) {
    Load load;
    for (const ir::Node& inner : node.region()) load += load_of(inner);
    for (size_t i = 0; i < node.result_count(); ++i) {
      const ir::Shape part = largest_part(node.result(i));
      const int is_scan_output = i >= node.operands().size() ? 1 : 0;
      load += {capped_product(std::span(part).subspan(is_scan_output)), 0, is_scan_output};
    }
    return load;
  }
  if (node.is<ir::Move>()) return {.launches = 1};
  const bool may_copy = node.is<ir::Reshape>() && !changes_only_unit_axes(node);
  if (!node.traits().needs_kernel() && !may_copy && !node.is<ir::FromScalars>()) return {};

  const ir::Extent size = capped_product(largest_part(node.result()));
  const ir::Extent work = capped_product(combined_extents(node), size);
  if (node.traits().has(ir::Traits::contraction)) return {0, max(work, size), 1};
  if (node.is<ir::Scatter>()) {
    // The picks are taken in turn, and so each holds up the whole group.
    const ir::Extent turns = capped_product(node.operand(2)->shape(), group_size);
    return {size + turns + capped_product(largest_part(node.operand(1))), 0, 1};
  }
  const bool is_launch =
      node.traits().needs_kernel() && node.result()->type.memory == ir::Memory::device;
  return {max(work, size), 0, is_launch ? 1 : 0};
}

}  // namespace ringlet::gpu::kernels
