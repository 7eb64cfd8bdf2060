// Chooses the pools and convolutions that are quicker a plane at a time.
//
//   %t = transpose %x [0, 2, 3, 1]          %t = transpose %x [0, 2, 3, 1]
//   %p = pool %t                            %y = fusion kind="planes" {
//   %a = map div(%p, 9)               =>      %p = pool %t
//   %y = transpose %a [0, 3, 1, 2]            %a = map div(%p, 9)
//                                             yield transpose %a [0, 3, 1, 2]
//                                           }
#include <algorithm>

#include "cpu/conv/planes.hpp"
#include "cpu/fusions.hpp"
#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/matrices.hpp"
#include "passes/layout/axes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// So few fill at most half of a vector, from AVX2 on.
constexpr int64_t few_channels = 4;
// A smaller plane is mostly margin. It also stands for an unknown extent.
constexpr int64_t min_plane_pixels = 64;
// A plane's loads are not aligned, and each serves one product unless its group has more outputs.
// From about this many products for each result, that costs more than two transposes.
constexpr double max_unshared_products = 64;
// A tile is stored with its margins, even where those are only padding.
constexpr double max_window_elements = 1 << 18;

ir::Shape spatial_extents_of(const ir::Value* value) {
  return {value->shape().begin() + 1, value->shape().end() - 1};
}

// Unknown taps are those of a filter that is data, whose size is paid for.
bool has_modest_window(const ir::Node& node) {
  const ir::Window& window = window_of(node.op);
  const auto* pool = node.as<ir::Pool>();
  const int64_t channels = node.operand(0)->shape().back().constant().value_or(1);
  auto elements =
      static_cast<double>(pool != nullptr ? 1 : divide_up(channels, groups_of(node.op)));
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    const int64_t taps = pool != nullptr
                             ? pool->kernel[axis]
                             : node.operand(1)->shape()[axis + 1].constant().value_or(2);
    if (window.dilations[axis] > min_plane_pixels) return false;
    elements *= static_cast<double>(taps - 1) * static_cast<double>(window.dilations[axis]) +
                static_cast<double>(node.is<ir::ConvTranspose>() ? window.strides[axis] : 1);
  }
  return elements <= max_window_elements;
}

bool can_take_planes(const ir::Node& node) {
  const bool is_conv = !node.is<ir::MatMul>() && is_float_gemm(node) &&
                       node.operand(1)->made_by<ir::Packed>() == nullptr;
  if (!is_conv && !(node.is<ir::Pool>() && node.result()->dtype() == DType::f32)) return false;
  const ir::Shape plane = spatial_extents_of(node.result());
  double pixels = 1;
  for (const ir::Extent& side : plane) {
    pixels *= static_cast<double>(side.constant().value_or(min_plane_pixels));
  }
  return !plane.empty() && plane.size() <= plane_axes && has_modest_window(node) &&
         pixels >= min_plane_pixels;
}

bool has_few_channels(const ir::Value* image) {
  return image->shape().back().range().high <= few_channels;
}

bool lies_in_planes(const ir::Value* image) {
  const auto* transpose = image->made_by<ir::Transpose>();
  return transpose != nullptr && transpose->permutation[image->rank() - 2] == image->rank() - 1;
}

bool has_narrow_filters(const ir::Node& conv) {
  const int64_t groups = groups_of(conv.op);
  const int64_t outputs = conv.result()->shape().back().constant().value_or(groups) / groups;
  if (groups == 1 || outputs > few_channels) return false;
  const ir::Shape& weights = conv.operand(1)->shape();
  return outputs > 1 || conv.is<ir::ConvTranspose>() ||
         passes::typical_size({weights.begin() + 1, weights.end()}, 1) <= max_unshared_products;
}

bool can_follow_pool(const ir::Node& node, const ir::Value* pooled) {
  const auto* map = node.as<ir::Map>();
  const auto has_text = [](const ir::Instruction& step) { return step.dtype == DType::string; };
  return map != nullptr && map->shape == pooled->shape() &&
         std::ranges::none_of(map->formula.code, has_text);
}

void fuse_if_quicker(ir::Node& node) {
  std::vector nodes{&node};
  const auto next = [&] { return passes::sole_user(nodes.back()->result()); };
  if (node.is<ir::Pool>() && next() != nullptr && can_follow_pool(*next(), node.result())) {
    nodes.push_back(next());
  }
  const auto* transpose = next() != nullptr ? next()->as<ir::Transpose>() : nullptr;
  const bool leaves_in_planes =
      transpose != nullptr && transpose->permutation.back() == node.result()->rank() - 2;
  if (leaves_in_planes) nodes.push_back(next());

  const ir::Value* image = node.operand(0);
  const bool is_quicker = has_few_channels(node.result())
                              ? has_few_channels(image) || lies_in_planes(image)
                              : lies_in_planes(image) && leaves_in_planes &&
                                    (node.is<ir::Pool>() || has_narrow_filters(node));
  if (is_quicker) fuse_nodes(nodes, planes_kind);
}

}  // namespace

bool is_in_planes(const ir::Node& node) {
  return is_fused(node) && node.parent().owner()->as<ir::Fusion>()->kind == planes_kind;
}

void find_planes(ir::Function& function) {
  std::vector<ir::Node*> candidates;
  ir::walk(function, [&](ir::Node& node) {
    if (!is_fused(node) && can_take_planes(node)) candidates.push_back(&node);
  });
  for (ir::Node* node : candidates) fuse_if_quicker(*node);
}

}  // namespace ringlet::cpu
