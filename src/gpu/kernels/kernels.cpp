#include "gpu/kernels/kernels.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/movement.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

template <class Primitive>
concept Printable = requires(const Primitive& op, const ir::Node& node, KernelRegistry& registry) {
  kernels::kernel_of(op, node, registry);
};

bool has_element_type(const ir::Node& node, DType dtype) {
  const auto has_it = [&](const ir::Value* value) { return value->dtype() == dtype; };
  return std::ranges::any_of(node.operands(), has_it) ||
         std::ranges::any_of(node.results(), has_it);
}

bool can_print(const ir::Formula& formula, const Hardware& hardware) {
  return std::ranges::count(formula.code, DType::string, &ir::Instruction::dtype) == 0 &&
         (hardware.has_f64 || !kernels::computes_in_f64(formula));
}

bool only_moves_bits(const ir::Node& node) {
  const auto* scatter = node.as<ir::Scatter>();
  return node.traits().has(ir::Traits::copies) ||
         (scatter != nullptr && scatter->combine == ir::Combine::replace);
}

}  // namespace

bool has_kernel(const ir::Node& node, const Hardware& hardware) {
  const bool is_printable = std::visit([]<class Op>(const Op&) { return Printable<Op>; }, node.op);
  if (!is_printable || has_element_type(node, DType::string)) return false;
  if (only_moves_bits(node)) return true;
  if (has_element_type(node, DType::c64) || has_element_type(node, DType::c128)) return false;
  // Attention's tiles of f64 would not fit in shared memory.
  if (has_element_type(node, DType::f64) && (!hardware.has_f64 || node.is<ir::Attention>())) {
    return false;
  }
  if (node.traits().has(ir::Traits::composite) && !node.is<ir::MapReduce>() &&
      !is_float(node.result()->dtype())) {
    return false;
  }
  return std::ranges::all_of(fields_of(node.op), [&](const ir::Field& field) {
    const auto* const* formula = std::get_if<ir::Formula*>(&field.value);
    return formula == nullptr || can_print(**formula, hardware);
  });
}

runtime::Kernel printed_kernel(const ir::Node& node, KernelRegistry& registry) {
  const auto print = [&]<class Op>(const Op& op) -> runtime::Kernel {
    if constexpr (Printable<Op>) return kernels::kernel_of(op, node, registry);
    fail(ErrorKind::internal, "{} has no kernel", Op::traits.name);
  };
  return std::visit(print, node.op);
}

runtime::Kernel printed_copy(DType dtype, KernelRegistry& registry) {
  const kernels::Copier copier(registry, dtype);
  return kernels::planned("copy", [=](kernels::LaunchPlan& plan, const runtime::Call& call) {
    copier.plan(plan, call);
  });
}

}  // namespace ringlet::gpu
