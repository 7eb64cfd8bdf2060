// Describes the nodes of a chain as its kernel sees them.
#include <algorithm>

#include "cpu/conv/winograd_kernels.hpp"
#include "cpu/depth_first/chains.hpp"

namespace ringlet::cpu {
namespace {

Stage stage_of(const ir::Node& node, const lower::Target& target) {
  Stage stage{.kernel = target.kernel_for(node),
              .primitive = node.traits().name,
              .weight_bytes = weight_bytes_of(node),
              .dtype = node.result()->dtype(),
              .shape = node.result()->shape()};
  const ir::Window* window = sliding_window(node);
  if (window == nullptr) return stage;
  const auto* conv = node.as<ir::Conv>();
  const int64_t taps =
      conv != nullptr ? node.operand(1)->shape()[1].offset() : node.as<ir::Pool>()->kernel[0];
  stage.slide = {window->strides[0], (taps - 1) * window->dilations[0] + 1};
  if (conv != nullptr && conv->groups == 1 && taps == filter_side && window->strides[0] == 1 &&
      node.operand(1)->shape().back().offset() >= block_channels) {
    stage.line_unit = result_side;
  }
  return stage;
}

}  // namespace

const ir::Window* sliding_window(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return &conv->window;
  const auto* pool = node.as<ir::Pool>();
  return pool != nullptr ? &pool->window : nullptr;
}

int64_t weight_bytes_of(const ir::Node& stage) {
  return stage.is<ir::Conv>() ? stage.operand(1)->made_by<ir::Packed>()->data.bytes() : 0;
}

std::vector<Stage> stages_of(const ir::Region& chain, const lower::Target& target) {
  std::vector<Stage> stages;
  ir::Values results;
  size_t captures = 0;
  for (const ir::Node& node : chain) {
    if (node.is<ir::Yield>()) break;
    Stage& stage = stages.emplace_back(stage_of(node, target));
    for (const ir::Value* operand : node.operands()) {
      const size_t producer = std::ranges::find(results, operand) - results.begin();
      const bool is_stage = producer < results.size();
      stage.operands.push_back({is_stage, is_stage ? producer : captures++});
    }
    results.push_back(node.result());
  }
  return stages;
}

}  // namespace ringlet::cpu
