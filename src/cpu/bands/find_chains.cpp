// Cuts each run of convolutions, pools and maps into the chains that keep the most bytes in the
// cache. A chain has one result, and few enough weights for every band to read them all.
#include <algorithm>

#include "cpu/bands/bands.hpp"
#include "cpu/products/arithmetic.hpp"
#include "cpu/products/winograd_kernels.hpp"
#include "passes/axes.hpp"
#include "support/debug.hpp"

namespace ringlet::cpu {
namespace {

using NodeList = std::span<const ir::Node* const>;

// Each stage widens the margin that neighbouring threads both compute.
constexpr size_t most_stages = 6;
// Stands for an unknown extent of an image.
constexpr int64_t typical_image_side = 512;
// A smaller value stays in the cache by itself.
constexpr double least_saved_bytes = 256 << 10;

const ir::Window* sliding_window(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return &conv->window;
  const auto* pool = node.as<ir::Pool>();
  return pool != nullptr ? &pool->window : nullptr;
}

int64_t weight_bytes_of(const ir::Node& node) {
  return node.is<ir::Conv>() ? node.operand(1)->made_by<ir::Packed>()->data.bytes() : 0;
}

bool can_be_stage(const ir::Node& node) {
  if (node.is<ir::Conv>() ? node.operand(1)->made_by<ir::Packed>() == nullptr
                          : !node.is<ir::Pool>() && !node.is<ir::Map>()) {
    return false;
  }
  const DType dtype = node.result()->dtype();
  return node.result()->rank() >= 3 && node.result()->shape()[1] != 1 &&
         (dtype == DType::f32 || dtype == DType::u8 || dtype == DType::i8);
}

// Such a node takes no step, or none that a chain would have to wait for.
bool is_passed_over(const ir::Node& node) {
  return node.is<ir::Const>() || node.is<ir::Packed>() || node.is<ir::Check>() ||
         node.traits().has(ir::Traits::view);
}

// Whether only these nodes read the value, and each of them line for line or through a window.
bool stays_within(const ir::Value* value, NodeList later) {
  return std::ranges::all_of(value->uses(),
                             [&](const ir::Use& use) {
                               const bool slides =
                                   use.operand == 0 && sliding_window(*use.node) != nullptr;
                               const ir::Shape& shape = value->shape();
                               return std::ranges::count(later, use.node) > 0 &&
                                      (slides || (use.node->result()->rank() == value->rank() &&
                                                  use.node->result()->shape()[0] == shape[0] &&
                                                  use.node->result()->shape()[1] == shape[1]));
                             }) &&
         !value->uses().empty();
}

double image_bytes(const ir::Value* value) {
  const ir::Shape image(value->shape().begin() + 1, value->shape().end());
  return passes::typical_size(image, typical_image_side) *
         static_cast<double>(size_of(value->dtype()));
}

Stage stage_of(const ir::Node& node, const runtime::Target& target) {
  Stage stage{.kernel = target.kernel_for(node),
              .primitive = node.traits().name,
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

runtime::Chain chain_of(NodeList nodes, const runtime::Target& target) {
  runtime::Chain chain{.nodes = {nodes.begin(), nodes.end()}};
  std::vector<Stage> stages;
  int64_t weight_bytes = 0;
  for (const ir::Node* node : nodes) {
    Stage& stage = stages.emplace_back(stage_of(*node, target));
    weight_bytes += weight_bytes_of(*node);
    for (ir::Value* operand : node->operands()) {
      const auto producer = std::ranges::find(nodes, operand->producer());
      if (producer != nodes.end()) {
        stage.operands.push_back({true, static_cast<size_t>(producer - nodes.begin())});
      } else {
        stage.operands.push_back({false, chain.operands.size()});
        chain.operands.push_back(operand);
      }
    }
  }
  chain.kernel = chain_kernel(std::move(stages), weight_bytes);
  return chain;
}

void cut_into_chains(NodeList run, const runtime::Target& target,
                     std::vector<runtime::Chain>& chains) {
  if (std::ranges::none_of(run, [](auto* node) { return node->template is<ir::Conv>(); })) return;
  // For the first so many nodes: the most bytes that can be saved, and where the last chain starts.
  std::vector<std::pair<double, size_t>> best(run.size() + 1);
  for (size_t end = 1; end <= run.size(); ++end) {
    best[end] = {best[end - 1].first, end - 1};
    double saved = 0;
    int64_t weight_bytes = weight_bytes_of(*run[end - 1]);
    for (size_t stages = 2; stages <= std::min(end, most_stages); ++stages) {
      const size_t first = end - stages;
      const ir::Value* value = run[first]->result();
      weight_bytes += weight_bytes_of(*run[first]);
      if (weight_bytes > cache_bytes() / 2) break;
      if (!stays_within(value, run.subspan(first + 1, stages - 1))) break;
      saved += image_bytes(value) - least_saved_bytes;
      if (best[first].first + saved > best[end].first)
        best[end] = {best[first].first + saved, first};
    }
  }
  for (size_t end = run.size(); end > 0; end = best[end].second) {
    const NodeList nodes = run.subspan(best[end].second, end - best[end].second);
    if (nodes.size() > 1) chains.push_back(chain_of(nodes, target));
  }
}

}  // namespace

std::vector<runtime::Chain> find_chains(const ir::Region& region, const runtime::Target& target) {
  std::vector<runtime::Chain> chains;
  if (std::ranges::count(debug_switches().skipped, "find_chains") > 0) return chains;
  std::vector<const ir::Node*> run;
  for (const ir::Node& node : region) {
    if (can_be_stage(node)) {
      run.push_back(&node);
    } else if (!is_passed_over(node)) {
      cut_into_chains(run, target, chains);
      run.clear();
    }
  }
  return chains;
}

}  // namespace ringlet::cpu
