// Pools along one axis at a time, where that combines far fewer elements.
//
//   %y = pool %x kernel=[9, 9]    =>    %c = pool %x kernel=[9, 1]
//                                       %y = pool %c kernel=[1, 9]
#include "cpu/conv/rewrites.hpp"
#include "cpu/fusions.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// Writing a result and starting on the next takes about as long as this many taps.
constexpr double taps_of_result = 8;

// Compares the work for one result. A pass along the axis leaves the later axes whole.
bool is_worth_own_pass(const ir::Pool& pool, size_t axis) {
  double later_taps = 1;
  double later_pixels = 1;
  for (size_t later = axis + 1; later < pool.kernel.size(); ++later) {
    later_taps *= static_cast<double>(pool.kernel[later]);
    later_pixels *= static_cast<double>(pool.window.strides[later]);
  }
  const auto taps = static_cast<double>(pool.kernel[axis]);
  return (taps + taps_of_result) * later_pixels + later_taps < taps * later_taps;
}

void separate_axis(ir::Node& node, size_t axis) {
  ir::Pool& rest = *node.as<ir::Pool>();
  const ir::Shape& shape = node.operand(0)->shape();
  const Dims ones(rest.kernel.size(), 1);
  ir::Pool first{rest.combine,
                 ones,
                 {ones, ones, ir::Extents(ones.size(), 0), {shape.begin() + 1, shape.end() - 1}}};
  std::swap(first.kernel[axis], rest.kernel[axis]);
  std::swap(first.window.strides[axis], rest.window.strides[axis]);
  std::swap(first.window.dilations[axis], rest.window.dilations[axis]);
  std::swap(first.window.before[axis], rest.window.before[axis]);
  first.window.output[axis] = rest.window.output[axis];
  node.set_operand(0, passes::builder_before(node).add(std::move(first), {node.operand(0)}));
}

}  // namespace

void separate_pools(ir::Function& function) {
  ir::walk(function, [](ir::Node& node) {
    const auto* pool = node.as<ir::Pool>();
    if (pool == nullptr || is_fused(node)) return;
    for (size_t axis = 0; axis < pool->kernel.size(); ++axis) {
      if (is_worth_own_pass(*pool, axis)) separate_axis(node, axis);
    }
  });
}

}  // namespace ringlet::cpu
