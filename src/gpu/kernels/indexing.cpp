// Kernels that read or write where other tensors say.
#include <numeric>

#include "gpu/kernels/codegen/formulas.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/movement.hpp"
#include "gpu/kernels/sorting.hpp"
#include "gpu/kernels/weights.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

// Up to this many picks, looking at them all costs each thread less than launching a sort.
constexpr int64_t max_unsorted_picks = 16;

constexpr std::string_view checked_index_text = R"(
PARAMETER i64* fault;
PARAMETER int site;
PARAMETER Index extents[INDICES], steps[INDICES];

// Adds to the offset, or reports an index that is out of range and gives false.
DEVICE bool add_index(const Arguments p, i64 index, Index extent, Index step, Index* offset) {
  bool in_range = true;
  *offset += checked_index(p.fault, p.site, 0, index, extent, &in_range) * step;
  return in_range;
}
)";

constexpr std::string_view gather_text = R"(
PARAMETER Index count;

KERNEL {
  if (ITEM >= p.count) return;
  const Picks at = locate_Picks(p, ITEM);
  Index offset = at.x;
  Element element = {0};
  if (follow(p, at, &offset)) element = fetch(offset);
  p.y[ITEM] = element;
}
)";

// Picks with one key write one block.
constexpr std::string_view destination_text = R"(
DEVICE u64 key_at(const Arguments p, Index row, Index pick) {
  Index offset = 0;
  return follow(p, locate_Picks(p, pick), &offset) ? (u64)offset : ~(u64)0;
}
)";

// A thread has one element of the block of one slot. Of the slots with one destination, the first
// applies all their updates in order, so no two threads write one element.
constexpr std::string_view scatter_text = R"(
PARAMETER const Entry* sorted;
PARAMETER Index count, picks;
PARAMETER int is_sorted;

DEVICE Entry pick_in(const Arguments p, Index slot) {
  if (p.is_sorted) return p.sorted[slot];
  return entry_of(key_at(p, 0, slot), slot);
}

KERNEL {
  if (ITEM >= p.count) return;
  const Blocks at = locate_Blocks(p, ITEM);
  const Key key = pick_in(p, at.slot).key;
  if (key == ~(Key)0) return;
  for (Index slot = at.slot - 1; slot >= 0; --slot) {
    if (pick_in(p, slot).key == key) return;
    if (p.is_sorted) break;
  }
  Element element = p.y[at.y + (Index)key];
  for (Index slot = at.slot; slot < p.picks; ++slot) {
    const Entry pick = pick_in(p, slot);
    if (pick.key == key) {
      const Element update = p.updates[at.updates + locate_Picks(p, pick.position).updates];
      element = updated(element, update);
    } else if (p.is_sorted) {
      break;
    }
  }
  p.y[at.y + (Index)key] = element;
}
)";

constexpr std::string_view resample_text = R"(
PARAMETER Index count, taps, x_step, position_step, weight_step;

KERNEL {
  if (ITEM >= p.count) return;
  const Elements at = locate_Elements(p, ITEM);
  Number sum = 0;
  for (Index tap = 0; tap < p.taps; ++tap) {
    const Index position = (Index)p.positions[at.positions + tap * p.position_step];
    sum += read_x(at.x + position * p.x_step) * read_weights(at.weights + tap * p.weight_step);
  }
  write_y(ITEM, sum);
}
)";

// The index operands of a gather or a scatter. It prints the walk Picks, and
// follow(p, picks, &offset), which adds what they select.
class Indices {
 public:
  Indices(const ir::Node& node, int64_t axis, size_t first)
      : axis_(axis), first_(first), count_(std::ssize(node.operands()) - first) {}

  void print(Printer& printer, const ir::Node& node, int64_t rank, std::string tensor) const {
    std::vector<std::string> tensors{std::move(tensor)};
    std::string calls;
    for (int64_t i = 0; i < count_; ++i) {
      printer.input(tensors.emplace_back(name_of(i)), node.operand(first_ + i)->dtype());
      calls += fmt::format("{0}add_index(p, p.{1}[at.{1}], p.extents[{2}], p.steps[{2}], offset)",
                           i > 0 ? " &&\n         " : "", name_of(i), i);
    }
    printer.define("INDICES", count_).walk("Picks", rank, tensors).add(checked_index_text);
    printer.add(fmt::format(
        "DEVICE bool follow(const Arguments p, Picks at, Index* offset) {{\n  return {};\n}}",
        calls));
  }

  // Strides on the shape that a gather gives, from those of the indexed tensor.
  Dims around(const Call& call, Dims strides) const {
    strides.erase(strides.begin() + axis_, strides.begin() + axis_ + count_);
    strides.insert(strides.begin() + axis_, call.operands[first_].rank(), 0);
    return strides;
  }

  Dims axes(const Call& call) const {
    Dims axes(call.operands[first_].rank());
    std::iota(axes.begin(), axes.end(), axis_);
    return axes;
  }

  Space space(const Call& call, DimsView shape, Dims own) const {
    Space space{{shape.begin(), shape.end()}, {std::move(own)}};
    for (const View& index : call.operands.subspan(first_)) {
      space.strides.push_back(broadcast_strides(index, axis_ + index.rank()));
      space.strides.back().resize(shape.size());
    }
    return space;
  }

  void bind(Launch& launch, const Call& call, DimsView strides, const Space& picks) const {
    for (int64_t i = 0; i < count_; ++i) launch.point(name_of(i), Place::operand(first_ + i));
    launch.point("fault", {Place::Base::fault}).set_each_run("site", fault_site);
    launch.set("extents", call.operands[0].shape.subspan(axis_, count_));
    launch.set("steps", strides.subspan(axis_, count_)).walk("Picks", picks);
  }

 private:
  static std::string name_of(int64_t index) { return fmt::format("index{}", index); }

  int64_t axis_;
  size_t first_;
  int64_t count_;
};

}  // namespace

Kernel kernel_of(const ir::Gather& op, const ir::Node& node, KernelRegistry& registry) {
  const Indices indices(node, op.axis, 1);
  const std::optional<Codes> packed = Codes::of(node.operand(0));
  const DType element = packed ? DType::f32 : bits_type(node.result()->dtype());
  Printer printer;
  printer.define("Element", element).output("y", element);
  if (packed) {
    packed->print(printer.define("Number", element).define("fetch(at)", "weight_at(p, at)"));
  } else {
    printer.input("x", element).define("fetch(at)", "p.x[at]");
  }
  indices.print(printer, node, std::max<int64_t>(max_axes(node.result()->shape()), 2), "x");
  const Routine routine = printer.print(registry, "gather", gather_text);

  return planned("gather", [=](LaunchPlan& plan, const Call& call) {
    const View& x = call.operands[0];
    const View& y = call.results[0];
    const Dims strides = packed ? packed->strides() : broadcast_strides(x, x.rank());
    Launch& launch = plan.add(routine, groups_for(y.size()));
    launch.point("y", Place::result()).set("count", y.size());
    indices.bind(launch, call, strides,
                 indices.space(call, y.shape, indices.around(call, strides)));
    if (packed) {
      packed->bind(launch, Place::operand(0));
    } else {
      launch.point("x", Place::operand(0));
    }
  });
}

Kernel kernel_of(const ir::Scatter& op, const ir::Node& node, KernelRegistry& registry) {
  const Indices indices(node, op.axis, 2);
  const ir::Shape& index_shape = node.operand(2)->shape();
  const bool replaces = op.combine == ir::Combine::replace;
  const DType dtype = replaces ? bits_type(node.result()->dtype()) : node.result()->dtype();
  Printer printer;
  indices.print(printer, node, max_axes(index_shape), "updates");
  printer.add(destination_text);
  Sorter sorter;
  if (max_elements(index_shape) > max_unsorted_picks) {
    sorter = {registry, printer, DType::u64, max_elements(index_shape)};
  }
  printer.define("Key", DType::u64).define("Element", dtype);
  printer.define("updated(a, b)",
                 replaces ? "b"
                          : encoded(dtype, combined(op.combine, dtype, decoded(dtype, "a"),
                                                    decoded(dtype, "b"))));
  printer.input("updates", dtype).output("y", dtype);
  printer.walk("Blocks", max_axes(node.operand(1)->shape()), {"y", "updates", "slot"});
  const Routine routine = printer.print(registry, "scatter", scatter_text);
  const Copier copier(registry, dtype);

  Kernel kernel = planned("scatter", [=](LaunchPlan& plan, const Call& call) {
    copier.plan(plan, call);
    const View& updates = call.operands[1];
    if (updates.size() == 0) return;
    const Dims strides = dense_strides(call.results[0].shape);
    const Dims axes = indices.axes(call);
    const Dims update_strides = broadcast_strides(updates, updates.rank());
    const Space picks = indices.space(call, updates.shape, update_strides).only(axes);
    Space blocks{{updates.shape.begin(), updates.shape.end()},
                 {indices.around(call, strides), update_strides, Dims(updates.rank())}};
    const Dims slots = dense_strides(picks.shape);
    for (size_t i = 0; i < axes.size(); ++i) {
      blocks.strides[1][axes[i]] = 0;
      blocks.strides[2][axes[i]] = slots[i];
    }
    const auto bind_picks = [&](Launch& launch) { indices.bind(launch, call, strides, picks); };
    const bool is_sorted = picks.size() > max_unsorted_picks;
    const Sorted sorted =
        is_sorted ? sorter.plan(plan, 1, picks.size(), picks.size(), bind_picks) : Sorted{};
    bind_picks(plan.add(routine, groups_for(updates.size()))
                   .point("y", Place::result())
                   .point("updates", Place::operand(1))
                   .point("sorted", sorted.entries)
                   .set("count", updates.size())
                   .set("picks", picks.size())
                   .set("is_sorted", is_sorted)
                   .walk("Blocks", blocks));
  });
  kernel.may_overwrite = {0};
  return kernel;
}

Kernel kernel_of(const ir::Resample& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = node.result()->dtype();
  Printer printer;
  printer.define("Number", value_type(dtype)).output("y", dtype);
  printer.input("x", dtype).input("positions", DType::i64).input("weights", dtype);
  printer.walk("Elements", max_axes(node.result()->shape()), {"x", "positions", "weights"});
  const Routine routine = printer.print(registry, "resample", resample_text);

  return planned("resample", [=](LaunchPlan& plan, const Call& call) {
    const View& y = call.results[0];
    const Dims positions = broadcast_strides(call.operands[1], 2);
    const Dims weights = broadcast_strides(call.operands[2], 2);
    Space space{{y.shape.begin(), y.shape.end()},
                {broadcast_strides(call.operands[0], y.rank()), Dims(y.rank()), Dims(y.rank())}};
    const int64_t step = std::exchange(space.strides[0][op.axis], 0);
    space.strides[1][op.axis] = positions[0];
    space.strides[2][op.axis] = weights[0];
    plan.add(routine, groups_for(y.size()))
        .point("x", Place::operand(0))
        .point("positions", Place::operand(1))
        .point("weights", Place::operand(2))
        .point("y", Place::result())
        .walk("Elements", space)
        .set("count", y.size())
        .set("taps", call.operands[1].shape[1])
        .set("x_step", step)
        .set("position_step", positions[1])
        .set("weight_step", weights[1]);
  });
}

}  // namespace ringlet::gpu::kernels
