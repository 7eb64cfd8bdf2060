// Kernels that make each element on its own.
#include <numeric>

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "runtime/frame.hpp"
#include "support/noise.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A map that fills a device waits on memory, so each thread keeps several loads in flight.
constexpr int64_t min_busy_elements = 1 << 16;
constexpr int64_t busy_items = 4;

constexpr std::string_view map_text = R"(
PARAMETER Index count;

KERNEL {
  const Index first = GROUP * (ITEMS * THREADS) + THREAD;
  if (first >= p.count) return;
  // The result may lie over an operand, so a compiler would not move a load above a store.
  Element results[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const Index i = first + item * THREADS;
    results[item] = formula(p, locate_Elements(p, i < p.count ? i : first));
  }
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const Index i = first + item * THREADS;
    if (i < p.count) p.y[i] = results[item];
  }
}
)";

constexpr std::string_view iota_text = R"(
PARAMETER i64* y;
PARAMETER Index count;

KERNEL {
  if (ITEM < p.count) p.y[ITEM] = ITEM;
}
)";

// SplitMix64, and the Box-Muller transform.
constexpr std::string_view random_text = R"(
PARAMETER f32* y;
PARAMETER Index count;
PARAMETER i64 start;
PARAMETER int is_normal;

DEVICE u64 scramble(u64 count) {
  u64 bits = (count + 1) * 0x9e3779b97f4a7c15UL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9UL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebUL;
  return bits ^ (bits >> 31);
}

DEVICE f32 fraction_of(u64 bits) { return (f32)(u32)(bits & 0xffffff) / 16777216.0f; }

KERNEL {
  if (ITEM >= p.count) return;
  const u64 bits = scramble((u64)p.start + (u64)ITEM);
  f32 value = fraction_of(bits);
  if (p.is_normal) value = sqrt(-2 * log(1 - value)) * cos(6.2831855f * fraction_of(bits >> 32));
  p.y[ITEM] = value;
}
)";

// Only for a matrix that no product or gather reads in place: see weights.hpp.
constexpr std::string_view dequantise_text = R"(
PARAMETER Index count, quantised_step, scale_step, zero_point_step, codebook_step;
PARAMETER Divisor columns, block;
PARAMETER int high_first;

KERNEL {
  if (ITEM >= p.count) return;
  Index row = ITEM;
  const Index column = peel(&row, p.columns);
  const Index block = quotient(column, p.block);
  const Rows at = locate_Rows(p, row);
  const int place = (int)(column % (8 / BITS)) * BITS;
  const int packed = p.quantised[at.quantised + column / (8 / BITS) * p.quantised_step];
  const int index = packed >> (p.high_first ? 8 - BITS - place : place) & ((1 << BITS) - 1);
  const Number centred = read_codebook(index * p.codebook_step) - read_zero_points(at.zero_points + block * p.zero_point_step);
  write_y(ITEM, centred * read_scales(at.scales + block * p.scale_step));
}
)";

}  // namespace

Kernel kernel_of(const ir::Map& op, const ir::Node& node, KernelRegistry& registry) {
  const Terms terms(op.formula, node);
  const int64_t items = max_elements(op.shape) < min_busy_elements ? 1 : busy_items;
  Printer printer;
  printer.define("ITEMS", items).define("Element", terms.dtype()).output("y", terms.dtype());
  printer.walk("Elements", terms.has_tensors() ? max_axes(op.shape) : 1,
               terms.has_tensors() ? terms.tensors({}) : terms.tensors({"y"}));
  terms.print(printer, {"Elements"});
  const Routine routine = printer.print(registry, "map", map_text);

  Kernel kernel = planned("map", [=](LaunchPlan& plan, const Call& call) {
    const View& y = call.results[0];
    Space space = terms.space(call, y.shape, {});
    if (space.strides.empty()) space.strides = {dense_strides(y.shape)};
    Launch& launch = plan.add(routine, divide_up(y.size(), items * group_size));
    terms.bind(launch.point("y", Place::result()).set("count", y.size()).walk("Elements", space));
  });
  kernel.may_overwrite.resize(node.operands().size());
  std::iota(kernel.may_overwrite.begin(), kernel.may_overwrite.end(), 0);
  return kernel;
}

Kernel kernel_of(const ir::Iota& /*op*/, const ir::Node& /*node*/, KernelRegistry& registry) {
  const Routine routine = Printer().print(registry, "iota", iota_text);
  return planned("iota", [=](LaunchPlan& plan, const Call& call) {
    const int64_t count = call.results[0].size();
    plan.add(routine, groups_for(count)).point("y", Place::result()).set("count", count);
  });
}

Kernel kernel_of(const ir::Random& op, const ir::Node& /*node*/, KernelRegistry& registry) {
  const Routine routine = Printer().print(registry, "random", random_text);
  return planned("random",
                 [=, seed = op.seed, normal = op.normal](LaunchPlan& plan, const Call& call) {
                   const int64_t count = call.results[0].size();
                   plan.add(routine, groups_for(count))
                       .point("y", Place::result())
                       .set("count", count)
                       .set("is_normal", normal)
                       .set_each_run("start", [seed](const Call& now) {
                         return now.frame->control().noise->next_start(seed);
                       });
                 });
}

Kernel kernel_of(const ir::Dequantise& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = node.result()->dtype();
  Printer printer;
  printer.define("BITS", op.bits).define("Number", value_type(dtype)).output("y", dtype);
  printer.input("quantised", DType::u8).input("scales", dtype).input("zero_points", dtype);
  printer.input("codebook", dtype).walk("Rows", 1, {"quantised", "scales", "zero_points"});
  const Routine routine = printer.print(registry, "dequantise", dequantise_text);

  return planned("dequantise", [=](LaunchPlan& plan, const Call& call) {
    const View& y = call.results[0];
    const auto strides = [&](size_t operand) {
      return broadcast_strides(call.operands[operand], 2);
    };
    const Space space{{y.shape[0], 1}, {strides(0), strides(1), strides(2)}};
    plan.add(routine, groups_for(y.size()))
        .point("y", Place::result())
        .point("quantised", Place::operand(0))
        .point("scales", Place::operand(1))
        .point("zero_points", Place::operand(2))
        .point("codebook", Place::operand(3))
        .walk("Rows", space)
        .set("count", y.size())
        .set("quantised_step", strides(0)[1])
        .set("scale_step", strides(1)[1])
        .set("zero_point_step", strides(2)[1])
        .set("codebook_step", strides(3)[1])
        .set("columns", op.columns)
        .set("block", op.block)
        .set("high_first", op.high_first);
  });
}

}  // namespace ringlet::gpu::kernels
