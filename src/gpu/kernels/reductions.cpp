// Reductions and scans. The order of combining depends only on the shapes and the device, so a run
// repeats to the last bit.
//
// Each kernel here is printed after a Total, its IDENTITY, combine(a, b), and term(p, kept, i),
// which is element i of a row.
#include "gpu/kernels/reductions.hpp"

#include <numeric>

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/subgroups.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t max_total_bytes = 16;

constexpr std::string_view value_term_text = R"(
DEVICE Total term(const Arguments p, Kept kept, Index i) {
  return decode(formula(p, kept, locate_Reduced(p, i)));
}
)";

// The best entry is the first in order. NaN is best both ways.
constexpr std::string_view position_term_text = R"(
PARAMETER i64 flip;
PARAMETER int wants_last;

DEVICE Total term(const Arguments p, Kept kept, Index i) {
  const Number value = decode(formula(p, kept, locate_Reduced(p, i)));
  return entry_of(is_nan(value) ? 0 : key_of(value) ^ (Key)p.flip, p.wants_last ? -i : i);
}
)";

constexpr std::string_view count_term_text = R"(
PARAMETER const i64* counts;

DEVICE Total term(const Arguments p, Kept kept, Index i) { return p.counts[i]; }
)";

// Writes each part's total, unless it is the whole row's and so the result.
constexpr std::string_view reduce_text = R"(
PARAMETER Total* totals;

KERNEL {
  SHARED Total slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  const Kept kept = locate_Kept(p, subgroup.row);
  Total total = IDENTITY;
  UNROLL_SOME FOR_OWN(i, subgroup) total = combine(total, term(p, kept, i));
  COMBINE_LANES(combine, total, slots, subgroup.lanes)
  if (!subgroup.is_leader) return;
#ifdef write_total
  if (p.parts.value == 1) {
    write_total(subgroup.row, total);
    return;
  }
#endif
  p.totals[subgroup.row * p.parts.value + subgroup.part] = total;
}
)";

constexpr std::string_view reduce_parts_text = R"(
PARAMETER const Total* totals;

KERNEL {
  SHARED Total slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  Total total = IDENTITY;
  FOR_OWN(i, subgroup) total = combine(total, p.totals[subgroup.row * p.subgroup_length + i]);
  COMBINE_LANES(combine, total, slots, subgroup.lanes)
  if (subgroup.is_leader) write_total(subgroup.row, total);
}
)";

// Each lane takes one stretch of the part. It starts from the totals of the earlier parts, which
// the reduce kernel has written, and of the earlier lanes.
constexpr std::string_view scan_text = R"(
PARAMETER const Total* totals;

KERNEL {
  SHARED Total slots[THREADS];
  const Subgroup subgroup = join_subgroup(p);
  const Lanes lanes = subgroup.lanes;
  const Kept kept = locate_Kept(p, subgroup.row);
  Total total = IDENTITY;
  for (Index part = lanes.own; part < subgroup.part; part += lanes.count) {
    total = combine(total, p.totals[subgroup.row * p.parts.value + part]);
  }
  COMBINE_LANES(combine, total, slots, lanes)

  const Index stretch = p.part_length / lanes.count;
  const Index begin = subgroup.begin + lanes.own * stretch, end = lesser(begin + stretch, subgroup.end);
  Total own = IDENTITY;
  if (lanes.own + 1 < lanes.count) {
    for (Index i = begin; i < end; ++i) own = combine(own, term(p, kept, i));
  }
  slots[THREAD] = own;
  int reach = 1;
  do {
    sync_shared();
    if (lanes.own >= reach) own = combine(slots[SLOT_OF(lanes, lanes.own - reach)], own);
    sync_shared();
    slots[THREAD] = own;
    reach *= 2;
  } while (reach < lanes.count);
  sync_shared();
  if (lanes.own > 0) total = combine(total, slots[SLOT_OF(lanes, lanes.own - 1)]);

  for (Index i = begin; i < end; ++i) {
    const Total element = term(p, kept, i);
    total = combine(total, element);
    emit(p, kept, i, element, total);
  }
}
)";

constexpr std::string_view emit_total_text = R"(
PARAMETER Index y_step;

DEVICE void emit(const Arguments p, Kept kept, Index i, Total element, Total total) {
  write_y(kept.y + i * p.y_step, total);
}
)";

constexpr std::string_view emit_coordinates_text = R"(
PARAMETER i64* y;
PARAMETER i64 found;
PARAMETER Divisor extents[RANK];

DEVICE void emit(const Arguments p, Kept kept, Index i, Total element, Total total) {
  if (element == 0) return;
  UNROLL for (int axis = RANK - 1; axis >= 0; --axis) {
    p.y[axis * p.found + total - 1] = peel(&i, p.extents[axis]);
  }
}
)";

Printer printer_of_totals(ir::Combine combine, DType dtype) {
  Printer printer;
  printer.define("Total", value_type(dtype)).define("IDENTITY", identity_of(combine, dtype));
  printer.define("combine(a, b)", combined(combine, dtype, "(a)", "(b)"));
  printer.define("decode(stored)", decoded(dtype, "stored"));
  return printer.add(lanes_text).add(subgroups_text);
}

Printer printer_of_positions(DType dtype) {
  const DType number = value_type(dtype);
  Printer printer;
  printer.define("Number", number).define("Key", bits_type(number)).define("Total", "Entry");
  printer.define("IDENTITY", "entry_of(~(Key)0, MAX_INDEX)");
  printer.define("combine(a, b)", "first_of(a, b)");
  printer.define("decode(stored)", decoded(dtype, "stored"));
  printer.define("key_of", fmt::format("key_{}", c_name(number)));
  printer.define("is_nan(x)", is_float(dtype) ? "((x) != (x))" : "false");
  printer.define("write_total(row, best)",
                 "p.y[row] = best.position < 0 ? -best.position : best.position");
  return printer.output("y", DType::i64).add(lanes_text).add(subgroups_text);
}

ir::Shape extents_on(const ir::Shape& shape, DimsView axes) {
  ir::Shape extents;
  for (const int64_t axis : axes) extents.push_back(shape[axis]);
  return extents;
}

// The rows of a formula's results: along `axes`, at each position on the others.
class RowLayout {
 public:
  RowLayout(Terms terms, const ir::Shape& shape, Dims axes, const Hardware& hardware)
      : terms_(std::move(terms)), axes_(std::move(axes)), hardware_(hardware) {
    const ir::Shape reduced = extents_on(shape, axes_);
    reduced_rank_ = max_axes(reduced);
    kept_rank_ = max_axes(shape) - reduced_rank_;
    may_be_split_ = max_elements(reduced) >= min_split_length;
  }

  bool may_be_split() const { return may_be_split_; }

  // Kept has the offset in a result too.
  Printer printed(Printer printer, std::string_view term_text) const {
    printer.walk("Kept", kept_rank_, terms_.tensors({"y"}));
    printer.walk("Reduced", reduced_rank_, terms_.tensors({"y"}));
    terms_.print(printer, {"Kept", "Reduced"});
    return printer.add(term_text);
  }

  Subgroups subgroups(const Call& call, DimsView shape) const {
    const Space space = terms_.space(call, shape, {});
    return Subgroups::of(hardware_, space.without(axes_).size(), space.only(axes_).size(),
                         is_contiguous_along(space, axes_))
        .split(hardware_);
  }

  Launch& bind(Launch& launch, const Call& call, DimsView shape, Dims result_strides = {}) const {
    result_strides.resize(shape.size());
    const Space space = terms_.space(call, shape, {std::move(result_strides)});
    terms_.bind(launch.walk("Kept", space.without(axes_)).walk("Reduced", space.only(axes_)));
    return launch;
  }

 private:
  Terms terms_;
  Dims axes_;
  Hardware hardware_;
  int64_t kept_rank_;
  int64_t reduced_rank_;
  bool may_be_split_;
};

RowLayout rows_of_operand(const ir::Node& node, Dims axes, const KernelRegistry& registry) {
  const ir::Value* x = node.operand(0);
  return {{identity_formula(x->dtype()), node}, x->shape(), std::move(axes), registry.hardware()};
}

// The shape of the rows is in the kernel's scalars. `bind_term` gives what term() adds.
Kernel reduction(std::string_view name, KernelRegistry& registry, const RowLayout& rows,
                 const Printer& totals, std::string_view term_text,
                 const std::function<void(Launch&)>& bind_term = {}) {
  const Routine reduce = rows.printed(totals, term_text).print(registry, name, reduce_text);
  const Routine reduce_parts =
      rows.may_be_split() ? totals.print(registry, "reduce_parts", reduce_parts_text) : nullptr;
  return planned(name, [=, hardware = registry.hardware()](LaunchPlan& plan, const Call& call) {
    const Subgroups subgroups = rows.subgroups(call, call.scalars);
    const bool is_split = subgroups.parts > 1;
    const Place parts =
        is_split ? plan.scratch(subgroups.rows * subgroups.parts, max_total_bytes) : Place{};
    Launch& launch = rows.bind(subgroups.add(plan, reduce), call, call.scalars);
    launch.point("totals", parts).point("y", Place::result());
    if (bind_term) bind_term(launch);
    if (!is_split) return;
    Launch& last =
        Subgroups::of(hardware, subgroups.rows, subgroups.parts, true).add(plan, reduce_parts);
    last.point("totals", parts).point("y", Place::result());
  });
}

}  // namespace

Kernel kernel_of(const ir::MapReduce& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = op.map.formula.dtype();
  const RowLayout rows({op.map.formula, node}, op.map.shape, op.reduce.axes, registry.hardware());
  Printer totals = printer_of_totals(op.reduce.combine, dtype);
  totals.output("y", dtype).define("write_total", "write_y");
  Kernel kernel = reduction("reduce", registry, rows, totals, value_term_text);
  kernel.scalars = op.map.shape;
  return kernel;
}

Kernel kernel_of(const ir::Reduce& op, const ir::Node& node, KernelRegistry& registry) {
  const ir::Value* x = node.operand(0);
  return kernel_of(ir::MapReduce{{identity_formula(x->dtype()), x->shape()}, op}, node, registry);
}

Kernel kernel_of(const ir::ArgReduce& op, const ir::Node& node, KernelRegistry& registry) {
  const auto bind_term = [op](Launch& launch) {
    launch.set("flip", op.combine == ir::Combine::max ? -1 : 0).set("wants_last", op.last);
  };
  Kernel kernel =
      reduction("arg_reduce", registry, rows_of_operand(node, {op.axis}, registry),
                printer_of_positions(node.operand(0)->dtype()), position_term_text, bind_term);
  kernel.scalars = node.operand(0)->shape();
  return kernel;
}

Kernel kernel_of(const ir::Cumulative& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = node.result()->dtype();
  const RowLayout rows = rows_of_operand(node, {op.axis}, registry);
  Printer printer = rows.printed(printer_of_totals(op.combine, dtype), value_term_text);
  const Routine reduce =
      rows.may_be_split() ? printer.print(registry, "reduce", reduce_text) : nullptr;
  const Routine scan =
      printer.output("y", dtype).add(emit_total_text).print(registry, "scan", scan_text);

  return planned("cumulative", [=](LaunchPlan& plan, const Call& call) {
    const DimsView shape = call.operands[0].shape;
    const Dims strides = dense_strides(shape);
    const Subgroups subgroups = rows.subgroups(call, shape);
    Place parts;
    if (subgroups.parts > 1) {
      parts = plan.scratch(subgroups.rows * subgroups.parts, max_total_bytes);
      rows.bind(subgroups.add(plan, reduce), call, shape).point("totals", parts);
    }
    rows.bind(subgroups.add(plan, scan), call, shape, strides)
        .point("totals", parts)
        .point("y", Place::result())
        .set("y_step", strides[op.axis]);
  });
}

// A scan of whether each element is set gives it its column in the result.
Kernel kernel_of(const ir::NonZero& /*op*/, const ir::Node& node, KernelRegistry& registry) {
  const ir::Value* x = node.operand(0);
  ir::Formula is_set = identity_formula(x->dtype());
  is_set.append(
      {ir::ScalarOp::cast, DType::i64, {is_set.append({ir::ScalarOp::cast, DType::boolean})}});
  Dims axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  const RowLayout rows({is_set, node}, x->shape(), axes, registry.hardware());
  Printer printer = rows.printed(printer_of_totals(ir::Combine::add, DType::i64), value_term_text);
  const Routine count = printer.print(registry, "reduce", reduce_text);
  const Routine write = printer.define("RANK", x->rank())
                            .add(emit_coordinates_text)
                            .print(registry, "nonzero", scan_text);

  return planned("nonzero", [=](LaunchPlan& plan, const Call& call) {
    const DimsView shape = call.operands[0].shape;
    const Subgroups subgroups = rows.subgroups(call, shape);
    const Place counts = plan.scratch(subgroups.parts, size_of(DType::i64));
    rows.bind(subgroups.add(plan, count), call, shape).point("totals", counts);
    plan.shape_result(counts, subgroups.parts, {std::ssize(shape), 0}, 1);
    rows.bind(subgroups.add(plan, write), call, shape)
        .point("totals", counts)
        .point("y", Place::result())
        .set("extents", shape)
        .set_each_run("found", [](const Call& shaped) { return shaped.results[0].shape[1]; });
  });
}

CountScanner::CountScanner(KernelRegistry& registry) : hardware_(registry.hardware()) {
  Printer printer = printer_of_totals(ir::Combine::add, DType::i64);
  printer.walk("Kept", 1, {"y"}).output("y", DType::i64).add(count_term_text).add(emit_total_text);
  scan_ = printer.print(registry, "scan", scan_text);
}

Place CountScanner::plan(LaunchPlan& plan, Place counts, int64_t length) const {
  const Place totals = plan.scratch(length, size_of(DType::i64));
  Subgroups::of(hardware_, 1, length, true)
      .add(plan, scan_)
      .point("counts", counts)
      .point("totals", {})
      .point("y", totals)
      .set("y_step", 1)
      .walk("Kept", {{}, {Dims{}}});
  return totals;
}

}  // namespace ringlet::gpu::kernels
