// Copies, concats and pads. They move bits, so one kernel serves all types of a size.
#include "gpu/kernels/movement.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t copy_rank = 6;  // A copy of more axes than this takes several launches.
constexpr int64_t copy_items = 4;
constexpr int64_t transposed_side = 32;
constexpr int64_t parts_at_once = 4;

constexpr std::string_view copy_text = R"(
PARAMETER Index count;

KERNEL {
  const Index first = GROUP * (ITEMS * THREADS) + THREAD;
  if (first >= p.count) return;
  Element elements[ITEMS];
  Index places[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const Elements at = locate_Elements(p, lesser(first + item * THREADS, p.count - 1));
    elements[item] = p.x[at.x];
    places[item] = at.y;
  }
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (first + item * THREADS < p.count) p.y[places[item]] = elements[item];
  }
}
)";

// In x a row is contiguous, and in y a column. A tile turns in shared memory, so that both the
// reads and the writes coalesce.
constexpr std::string_view transpose_text = R"(
PARAMETER Index rows, columns, x_row_step, y_column_step;
PARAMETER Divisor row_tiles, column_tiles;

KERNEL {
  SHARED Element tile[SIDE][SIDE + 1];
  Index matrix = GROUP;
  const Index left = peel(&matrix, p.column_tiles) * SIDE;
  const Index top = peel(&matrix, p.row_tiles) * SIDE;
  const Elements at = locate_Elements(p, matrix);
  const int lane = THREAD % SIDE;
  UNROLL for (int pass = 0; pass < SIDE; pass += THREADS / SIDE) {
    const int line = pass + THREAD / SIDE;
    if (top + line < p.rows && left + lane < p.columns) {
      tile[line][lane] = p.x[at.x + (top + line) * p.x_row_step + left + lane];
    }
  }
  sync_shared();
  UNROLL for (int pass = 0; pass < SIDE; pass += THREADS / SIDE) {
    const int line = pass + THREAD / SIDE;
    if (top + lane < p.rows && left + line < p.columns) {
      p.y[at.y + (left + line) * p.y_column_step + top + lane] = tile[lane][line];
    }
  }
}
)";

// Joins up to four parts. `along` is the coordinate on the axis, and the walk leaves that axis out
// of the parts' offsets.
constexpr std::string_view concat_text = R"(
PARAMETER Index count, starts[PARTS], steps[PARTS];

#define FROM_PART(n) p.x##n + (at.x##n + (at.along - p.starts[n]) * p.steps[n])

KERNEL {
  if (ITEM >= p.count) return;
  const Elements at = locate_Elements(p, ITEM);
  p.y[at.y] = *(at.along < p.starts[1]   ? FROM_PART(0)
                : at.along < p.starts[2] ? FROM_PART(1)
                : at.along < p.starts[3] ? FROM_PART(2)
                                         : FROM_PART(3));
}
)";

constexpr std::string_view pad_text = R"(
PARAMETER Index count, extents[RANK], before[RANK], steps[RANK];
PARAMETER Divisor padded[RANK];

KERNEL {
  if (ITEM >= p.count) return;
  Index position = ITEM, offset = 0;
  bool is_inside = true;
  UNROLL for (int axis = RANK - 1; axis >= 0; --axis) {
    Index at = peel(&position, p.padded[axis]) - p.before[axis];
    if (at < 0 || at >= p.extents[axis]) {
      is_inside = false;
      at = FILLS ? 0 : repeated(at, p.extents[axis]);
    }
    offset += at * p.steps[axis];
  }
  p.y[ITEM] = *((FILLS ? is_inside : true) ? p.x + offset : p.fill);
}
)";

// The axis on which a tensor is contiguous, if that is long enough to fill half a tile.
std::optional<int64_t> contiguous_axis(const Space& space, size_t tensor) {
  for (int64_t axis = 0; axis < std::ssize(space.shape); ++axis) {
    if (space.strides[tensor][axis] == 1 && space.shape[axis] >= transposed_side / 2) return axis;
  }
  return {};
}

Dims with_leading(Dims values, int64_t rank, int64_t filler) {
  values.insert(values.begin(), rank - values.size(), filler);
  return values;
}

void plan_parts(LaunchPlan& plan, const Call& call, const Routine& routine, int64_t axis,
                std::span<const size_t> parts, int64_t start) {
  const View& y = call.results[0];
  Space space{{y.shape.begin(), y.shape.end()}, {dense_strides(y.shape), Dims(y.shape.size())}};
  space.strides[1][axis] = 1;
  space.shape[axis] = 0;
  Dims starts;
  Dims steps;
  for (size_t i = 0; i < parts_at_once; ++i) {
    const View& part = call.operands[parts[std::min(i, parts.size() - 1)]];
    space.strides.push_back(broadcast_strides(part, y.shape.size()));
    steps.push_back(std::exchange(space.strides.back()[axis], 0));
    starts.push_back(space.shape[axis]);
    if (i < parts.size()) space.shape[axis] += part.shape[axis];
  }
  Launch& launch = plan.add(routine, groups_for(space.size()));
  launch.point("y", {Place::Base::result, 0, start * space.strides[0][axis] * size_of(y.dtype)});
  launch.set("count", space.size()).set("starts", starts).set("steps", steps);
  launch.walk("Elements", space);
  for (size_t i = 0; i < parts_at_once; ++i) {
    launch.point(fmt::format("x{}", i), i < parts.size() ? Place::operand(parts[i]) : Place{});
  }
}

}  // namespace

Copier::Copier(KernelRegistry& registry, DType dtype) : element_bytes_(size_of(dtype)) {
  const DType bits = bits_type(dtype);
  Printer printer;
  printer.define("Element", bits).define("ITEMS", copy_items).define("SIDE", transposed_side);
  printer.input("x", bits).output("y", bits).walk("Elements", copy_rank, {"x", "y"});
  copy_ = printer.print(registry, "copy", copy_text);
  transpose_ = printer.print(registry, "transpose", transpose_text);
}

void Copier::plan(LaunchPlan& plan, const Call& call) const {
  const View& x = call.operands[0];
  const Space space{{x.shape.begin(), x.shape.end()},
                    {broadcast_strides(x, x.shape.size()), dense_strides(x.shape)}};
  plan_part(plan, space.collapsed(), Place::operand(0), Place::result());
}

void Copier::plan_part(LaunchPlan& plan, const Space& space, Place from, Place to) const {
  if (std::ssize(space.shape) > copy_rank) {
    const int64_t axis = std::ranges::min_element(space.shape) - space.shape.begin();
    for (int64_t i = 0; i < space.shape[axis]; ++i) {
      plan_part(plan, space.without(Dims{axis}), from, to);
      from.offset += space.strides[0][axis] * element_bytes_;
      to.offset += space.strides[1][axis] * element_bytes_;
    }
    return;
  }
  const std::optional<int64_t> across = contiguous_axis(space, 0);
  const std::optional<int64_t> down = contiguous_axis(space, 1);
  if (!across || !down || across == down) {
    Launch& launch = plan.add(copy_, divide_up(space.size(), copy_items * group_size));
    launch.point("x", from).point("y", to).unless_in_place();
    launch.set("count", space.size()).walk("Elements", space);
    return;
  }
  const Space matrices = space.without(Dims{*across, *down});
  const int64_t row_tiles = divide_up(space.shape[*down], transposed_side);
  const int64_t column_tiles = divide_up(space.shape[*across], transposed_side);
  plan.add(transpose_, matrices.size() * row_tiles * column_tiles)
      .point("x", from)
      .point("y", to)
      .walk("Elements", matrices)
      .set("rows", space.shape[*down])
      .set("columns", space.shape[*across])
      .set("x_row_step", space.strides[0][*down])
      .set("y_column_step", space.strides[1][*across])
      .set("row_tiles", row_tiles)
      .set("column_tiles", column_tiles);
}

Kernel kernel_of(const ir::Concat& op, const ir::Node& node, KernelRegistry& registry) {
  const DType bits = bits_type(node.result()->dtype());
  Printer printer;
  printer.define("PARTS", parts_at_once).output("y", bits);
  for (int64_t i = 0; i < parts_at_once; ++i) printer.input(fmt::format("x{}", i), bits);
  printer.walk("Elements", std::max<int64_t>(max_axes(node.result()->shape()), 2),
               {"y", "along", "x0", "x1", "x2", "x3"});
  const Routine routine = printer.print(registry, "concat", concat_text);

  return planned("concat", [=](LaunchPlan& plan, const Call& call) {
    std::vector<size_t> parts;
    int64_t start = 0;
    int64_t end = 0;
    for (size_t i = 0; i < call.operands.size(); ++i) {
      if (call.operands[i].shape[op.axis] > 0) parts.push_back(i);
      end += call.operands[i].shape[op.axis];
      if (parts.size() == parts_at_once || (i + 1 == call.operands.size() && !parts.empty())) {
        plan_parts(plan, call, routine, op.axis, std::exchange(parts, {}),
                   std::exchange(start, end));
      }
    }
  });
}

std::string_view padding_function(ir::PadMode mode) {
  if (mode == ir::PadMode::wrap) return "pad_by_wrap";
  return mode == ir::PadMode::reflect ? "pad_by_reflect" : "pad_by_edge";
}

Kernel kernel_of(const ir::Pad& op, const ir::Node& node, KernelRegistry& registry) {
  const DType bits = bits_type(node.result()->dtype());
  const int64_t rank = std::max(node.result()->rank(), 4);  // Lower ranks share one source.
  Printer printer;
  printer.define("RANK", rank).define("FILLS", op.mode == ir::PadMode::constant);
  printer.define("repeated", padding_function(op.mode));
  printer.input("x", bits).input("fill", bits).output("y", bits);
  const Routine routine = printer.print(registry, "pad", pad_text);

  Kernel kernel = planned("pad", [=](LaunchPlan& plan, const Call& call) {
    const View& x = call.operands[0];
    const View& y = call.results[0];
    plan.add(routine, groups_for(y.size()))
        .point("x", Place::operand(0))
        .point("fill", Place::operand(1))
        .point("y", Place::result())
        .set("count", y.size())
        .set("extents", with_leading({x.shape.begin(), x.shape.end()}, rank, 1))
        .set("padded", with_leading({y.shape.begin(), y.shape.end()}, rank, 1))
        .set("before", with_leading({call.scalars.begin(), call.scalars.end()}, rank, 0))
        .set("steps", broadcast_strides(x, rank));
  });
  kernel.scalars = op.before;
  return kernel;
}

}  // namespace ringlet::gpu::kernels
