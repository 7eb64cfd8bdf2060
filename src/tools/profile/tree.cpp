// Rolls the costs of steps up into kernels, ONNX operators, nodes and bodies.
#include <algorithm>
#include <map>
#include <tuple>

#include "tools/profile/profile.hpp"

namespace ringlet::tools {
namespace {

class CostTree {
 public:
  explicit CostTree(Profile& profile) : nodes_(profile.nodes), bodies_(profile.bodies) {
    bodies_.emplace_back();
  }

  void add(const ProfiledStep& profiled, size_t position) {
    const runtime::Step& step = *profiled.step;
    bodies_.front().total += profiled.cost;
    if (step.origins.empty()) return;
    const size_t index = node_of(*step.origins[0]);
    ProfiledNode& node = nodes_[index];
    node.own += profiled.cost;
    node.steps.push_back(position);
    ir::merge_origins(node.fused, {step.origins.begin() + 1, step.origins.end()});
    node.iterations += profiled.iterations;
    for (ProfiledNode* inner = &node;; inner = &nodes_[bodies_[inner->parent].owner]) {
      inner->total += profiled.cost;
      if (inner->parent == 0) break;
      bodies_[inner->parent].total += profiled.cost;
    }
  }

 private:
  // By name, because a node that was imported twice has two origins.
  size_t node_of(const ir::Origin& origin) {
    const size_t body = origin.parent ? body_of(node_of(*origin.parent), origin.body) : 0;
    const auto [found, is_new] =
        known_.try_emplace({body, origin.op_type, origin.name}, nodes_.size());
    if (is_new) {
      nodes_.push_back({.origin = &origin, .parent = body});
      bodies_[body].nodes.push_back(found->second);
    }
    return found->second;
  }

  size_t body_of(size_t owner, const std::string& name) {
    for (const size_t body : nodes_[owner].bodies) {
      if (bodies_[body].name == name) return body;
    }
    nodes_[owner].bodies.push_back(bodies_.size());
    bodies_.push_back({.name = name, .owner = owner});
    return bodies_.size() - 1;
  }

  std::vector<ProfiledNode>& nodes_;
  std::vector<ProfiledBody>& bodies_;
  std::map<std::tuple<size_t, std::string_view, std::string_view>, size_t> known_;
};

void add_to_kernel(const ProfiledStep& step, std::vector<ProfiledKernel>& kernels) {
  const std::string_view name = runtime::name_of(*step.step);
  auto kernel = std::ranges::find(kernels, name, &ProfiledKernel::name);
  if (kernel == kernels.end()) kernel = kernels.insert(kernel, {.name = name});
  kernel->calls += step.calls;
  kernel->cost += step.cost;
}

void add_to_operator(const ProfiledNode& node, std::vector<ProfiledOperator>& operators) {
  const std::string_view op_type = node.origin->op_type;
  auto own = std::ranges::find(operators, op_type, &ProfiledOperator::op_type);
  if (own == operators.end()) own = operators.insert(own, {.op_type = op_type});
  ++own->nodes;
  own->cost += node.own;
}

}  // namespace

void roll_up(Profile& profile) {
  CostTree tree(profile);
  for (const ProfiledStep& step : profile.steps) {
    tree.add(step, &step - profile.steps.data());
    add_to_kernel(step, profile.kernels);
  }
  for (const ProfiledNode& node : profile.nodes) add_to_operator(node, profile.operators);
}

}  // namespace ringlet::tools
