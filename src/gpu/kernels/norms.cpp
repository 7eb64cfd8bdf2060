// Softmax and layer norm. A subgroup reads its row three times, the later two from the cache.
#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A NaN need not win the maximum, since it reaches every result through the sum.
constexpr std::string_view softmax_text = R"(
PARAMETER Index x_step, y_step;

KERNEL {
  SHARED Number slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  const Rows at = locate_Rows(p, subgroup.row);
  Number top = LOWEST, total = 0;
  UNROLL_SOME FOR_OWN(i, subgroup) top = fmax(top, read_x(at.x + i * p.x_step));
  COMBINE_LANES(fmax, top, slots, subgroup.lanes)
#if LOGARITHM
  // The largest element's power is 1. It stays out of the sum, where it would swamp the others.
  Number ties = 0;
  FOR_OWN(i, subgroup) {
    const Number shifted = read_x(at.x + i * p.x_step) - top;
    ties += shifted == 0 ? 1 : 0;
    total += shifted == 0 ? 0 : exp(shifted);
  }
  COMBINE_LANES(plus, ties, slots, subgroup.lanes)
  COMBINE_LANES(plus, total, slots, subgroup.lanes)
  const Number excess = log1p(total + (ties - 1));
  FOR_OWN(i, subgroup) write_y(at.y + i * p.y_step, read_x(at.x + i * p.x_step) - top - excess);
#else
  UNROLL_SOME FOR_OWN(i, subgroup) total += exp(read_x(at.x + i * p.x_step) - top);
  COMBINE_LANES(plus, total, slots, subgroup.lanes)
  FOR_OWN(i, subgroup) write_y(at.y + i * p.y_step, exp(read_x(at.x + i * p.x_step) - top) / total);
#endif
}
)";

constexpr std::string_view layer_norm_text = R"(
PARAMETER Index x_step, y_step, scale_step, bias_step;
PARAMETER i64 epsilon;

KERNEL {
  SHARED Number slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  const Rows at = locate_Rows(p, subgroup.row);
  Number mean = 0, squares = 0;
#if CENTRES
  UNROLL_SOME FOR_OWN(i, subgroup) mean += read_x(at.x + i * p.x_step);
  COMBINE_LANES(plus, mean, slots, subgroup.lanes)
  mean /= (Number)p.subgroup_length;
#endif
  UNROLL_SOME FOR_OWN(i, subgroup) {
    const Number centred = read_x(at.x + i * p.x_step) - mean;
    squares = fma(centred, centred, squares);
  }
  COMBINE_LANES(plus, squares, slots, subgroup.lanes)
  const Number factor = 1 / sqrt(squares / (Number)p.subgroup_length + EPSILON);
  FOR_OWN(i, subgroup) {
    const Number normal = (read_x(at.x + i * p.x_step) - mean) * factor;
    write_y(at.y + i * p.y_step, normal * read_scale(i * p.scale_step) + read_bias(i * p.bias_step));
  }
}
)";

Printer printer_of_rows(const ir::Node& node, int64_t axis) {
  const DType dtype = node.result()->dtype();
  ir::Shape others = node.result()->shape();
  others.erase(others.begin() + axis);
  Printer printer;
  printer.define("Number", value_type(dtype)).define("plus(a, b)", "((a) + (b))");
  printer.input("x", dtype).output("y", dtype).walk("Rows", max_axes(others), {"x", "y"});
  return printer.add(lanes_text).add(subgroups_text);
}

Launch& plan_rows(LaunchPlan& plan, const Call& call, const Routine& routine, int64_t axis) {
  const View& x = call.operands[0];
  const Dims axes{axis};
  const Space space{{x.shape.begin(), x.shape.end()},
                    {broadcast_strides(x, x.rank()), dense_strides(x.shape)}};
  const Space rows = space.without(axes);
  return Subgroups::of(routine->registry->hardware(), rows.size(), x.shape[axis],
                       is_contiguous_along(space, axes))
      .add(plan, routine)
      .point("x", Place::operand(0))
      .point("y", Place::result())
      .walk("Rows", rows)
      .set("x_step", space.strides[0][axis])
      .set("y_step", space.strides[1][axis]);
}

}  // namespace

Kernel kernel_of(const ir::Softmax& op, const ir::Node& node, KernelRegistry& registry) {
  Printer printer = printer_of_rows(node, op.axis);
  printer.define("LOGARITHM", op.log);
  printer.define("LOWEST", identity_of(ir::Combine::max, node.result()->dtype()));
  const Routine routine = printer.print(registry, "softmax", softmax_text);
  Kernel kernel = planned("softmax", [=](LaunchPlan& plan, const Call& call) {
    plan_rows(plan, call, routine, op.axis);
  });
  kernel.may_overwrite = {0};
  return kernel;
}

Kernel kernel_of(const ir::LayerNorm& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = node.result()->dtype();
  const int64_t axis = node.result()->rank() - 1;
  Printer printer = printer_of_rows(node, axis);
  printer.define("CENTRES", op.centre).define("EPSILON", from_bits(value_type(dtype), "p.epsilon"));
  printer.input("scale", dtype).input("bias", dtype);
  const Routine routine = printer.print(registry, "layer_norm", layer_norm_text);
  Kernel kernel = planned("layer_norm", [=](LaunchPlan& plan, const Call& call) {
    plan_rows(plan, call, routine, axis)
        .point("scale", Place::operand(1))
        .point("bias", Place::operand(2))
        .set("scale_step", broadcast_strides(call.operands[1], 1))
        .set("bias_step", broadcast_strides(call.operands[2], 1))
        .set("epsilon", bits_of(value_type(dtype), op.epsilon));
  });
  kernel.may_overwrite = {0};
  return kernel;
}

}  // namespace ringlet::gpu::kernels
