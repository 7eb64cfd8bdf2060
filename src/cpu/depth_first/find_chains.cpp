// Cuts each run of convolutions, pools and maps into the chains that keep the most bytes in the
// cache. A chain has one result, and few enough weights for every tile to read them all.
//
//   %a = conv %x, %w                 %y = fusion kind="chain" {
//   %y = pool %a              =>       %a = conv %x, %w
//                                      yield pool %a
//                                    }
#include <algorithm>
#include <utility>

#include "cpu/depth_first/chains.hpp"
#include "cpu/fusions.hpp"
#include "cpu/gemm/arithmetic.hpp"
#include "passes/layout/axes.hpp"

namespace ringlet::cpu {
namespace {

using NodeList = std::span<ir::Node* const>;

// Each stage widens the margin that neighbouring threads both compute.
constexpr size_t max_stages = 6;
// Stands for an unknown extent of an image.
constexpr int64_t typical_image_side = 512;
// A smaller value stays in the cache by itself.
constexpr double min_saved_bytes = 256 << 10;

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
  return node.traits().has(ir::Traits::constant | ir::Traits::view) || node.is<ir::Check>();
}

// Whether only these nodes read the value, and each of them line for line or through a window.
bool stays_within(const ir::Value* value, NodeList later) {
  const ir::Shape& shape = value->shape();
  const auto reads_by_lines = [&](const ir::Use& use) {
    if (std::ranges::count(later, use.node) == 0) return false;
    if (use.operand == 0 && sliding_window(*use.node) != nullptr) return true;
    const ir::Shape& result = use.node->result()->shape();
    return result.size() == shape.size() && result[0] == shape[0] && result[1] == shape[1];
  };
  return !value->uses().empty() && std::ranges::all_of(value->uses(), reads_by_lines);
}

double image_bytes(const ir::Value* value) {
  const ir::Shape image(value->shape().begin() + 1, value->shape().end());
  return passes::typical_size(image, typical_image_side) *
         static_cast<double>(size_of(value->dtype()));
}

void cut_into_chains(NodeList run) {
  if (std::ranges::none_of(run, [](auto* node) { return node->template is<ir::Conv>(); })) return;
  // For the first so many nodes: the most bytes that can be saved, and where the last chain starts.
  std::vector<std::pair<double, size_t>> best(run.size() + 1);
  for (size_t end = 1; end <= run.size(); ++end) {
    best[end] = {best[end - 1].first, end - 1};
    double saved = 0;
    int64_t weight_bytes = weight_bytes_of(*run[end - 1]);
    for (size_t stages = 2; stages <= std::min(end, max_stages); ++stages) {
      const size_t first = end - stages;
      const ir::Value* value = run[first]->result();
      weight_bytes += weight_bytes_of(*run[first]);
      if (weight_bytes > cache_bytes() / 2) break;
      if (!stays_within(value, run.subspan(first + 1, stages - 1))) break;
      saved += image_bytes(value) - min_saved_bytes;
      if (best[first].first + saved > best[end].first)
        best[end] = {best[first].first + saved, first};
    }
  }
  for (size_t end = run.size(); end > 0; end = best[end].second) {
    const NodeList nodes = run.subspan(best[end].second, end - best[end].second);
    if (nodes.size() > 1) fuse_nodes(nodes, chain_kind);
  }
}

}  // namespace

void find_chains(ir::Function& function) {
  std::vector<ir::Node*> run;
  for (ir::Node* node : function.nodes()) {
    if (can_be_stage(*node)) {
      run.push_back(node);
    } else if (!is_passed_over(*node)) {
      cut_into_chains(std::exchange(run, {}));
    }
    if (node->is<ir::Fusion>()) continue;
    for (const auto& region : node->regions()) find_chains(*region);
  }
}

}  // namespace ringlet::cpu
