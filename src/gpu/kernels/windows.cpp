// Pools and convolutions. A convolution is an implicit GEMM whose left factor is read through the
// window, with no im2col buffer, unless its groups are so narrow that it slides like a pool.
#include "gpu/kernels/windows.hpp"

#include <algorithm>
#include <utility>

#include "gpu/kernels/codegen/arguments.hpp"
#include "gpu/kernels/codegen/types.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm.hpp"
#include "gpu/kernels/weights.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr std::string_view sliding_text = R"(
PARAMETER Index inputs[AXES], dilations[AXES], before[AXES], steps[AXES];
PARAMETER Index image_step, channel_step;
)";

constexpr std::string_view window_text = R"(
PARAMETER Divisor outputs[AXES], taps[AXES];
PARAMETER Index strides[AXES];

typedef struct { Index start, corner[AXES]; } Window;

// The window of a pixel of the result, from one of the input's channels onwards.
DEVICE Window window_at(const Arguments p, Index pixel, Index channel) {
  Window window;
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    window.corner[axis] = peel(&pixel, p.outputs[axis]) * p.strides[axis] - p.before[axis];
  }
  window.start = pixel * p.image_step + channel * p.channel_step;
  return window;
}

// Adds to the offset the place of a tap on the first few axes. False if that is outside.
DEVICE bool add_tap(const Arguments p, Window window, int axes, Index tap, Index* offset) {
  bool is_inside = true;
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    if (axis >= axes) continue;
    const Index own = axis > 0 ? peel(&tap, p.taps[axis]) : tap;
    const Index at = window.corner[axis] + own * p.dilations[axis];
    is_inside &= (at >= 0) & (at < p.inputs[axis]);
    *offset += (is_inside ? at : 0) * p.steps[axis];
  }
  return is_inside;
}
)";

// A thread has one element of the result, so neighbouring threads read neighbouring channels.
constexpr std::string_view slide_text = R"(
PARAMETER Index count, tap_lines;
PARAMETER Divisor features;

KERNEL {
  if (ITEM >= p.count) return;
  Index pixel = ITEM;
  const Index feature = peel(&pixel, p.features);
  const Window window = window_at(p, pixel, first_channel(feature));
  const Index line_taps = p.taps[AXES - 1].value;
  Number total = IDENTITY;
  for (Index line = 0; line < p.tap_lines; ++line) {
    Index offset = window.start;
    if (!add_tap(p, window, AXES - 1, line, &offset)) continue;
    for (Index tap = 0; tap < line_taps; ++tap) {
      const Index at = window.corner[AXES - 1] + tap * p.dilations[AXES - 1];
      if (at < 0 || at >= p.inputs[AXES - 1]) continue;
      total = take(p, total, offset + at * p.steps[AXES - 1], feature, line * line_taps + tap);
    }
  }
  conclude(pixel, feature, total);
}
)";

constexpr std::string_view filters_text = R"(
PARAMETER Index filter_step, weight_step;
PARAMETER Divisor group_channels, group_features;
)";

constexpr std::string_view narrow_group_text = R"(
#define IDENTITY 0
#define first_channel(feature) (quotient(feature, p.group_features) * p.group_channels.value)
#define conclude(pixel, feature, total) apply_epilogue(p, pixel, feature, total)

DEVICE Number take(const Arguments p, Number total, Index offset, Index feature, Index tap) {
  const Index channels = IS_DEPTHWISE ? 1 : p.group_channels.value;
  for (Index channel = 0; channel < channels; ++channel) {
    const Number element = read_x(offset + channel * p.channel_step);
    const Number weight = read_w(feature * p.filter_step + (tap * channels + channel) * p.weight_step);
    total = multiply_add(element, weight, total);
  }
  return total;
}
)";

// A batch is a group, a row is a pixel, and the depth runs over taps and then channels.
constexpr std::string_view conv_factors_text = R"(
typedef Window Row;
typedef Index Column;

DEVICE Index result_row(const Arguments p, Index batch, Index row) { return row; }

DEVICE Index result_column(const Arguments p, Index batch, Index column) {
  return batch * p.group_features.value + column;
}

DEVICE Row row_of(const Arguments p, Index batch, Index row) {
  return window_at(p, row, batch * p.group_channels.value);
}

DEVICE Column column_of(const Arguments p, Index batch, Index column) {
  return result_column(p, batch, column) * p.filter_step;
}

DEVICE Location left_at(const Arguments p, Row row, Index k) {
  Index offset = row.start + peel(&k, p.group_channels) * p.channel_step;
  const bool is_inside = add_tap(p, row, AXES, k, &offset);
  return location_of(offset, is_inside);
}

DEVICE Location right_at(const Arguments p, Column column, Index k) {
  return location_of(column + k, true);
}
)";

Dims on_two_axes(DimsView values, int64_t filler) {
  Dims padded(values.begin(), values.end());
  if (padded.size() < 2) padded.insert(padded.begin(), 2 - padded.size(), filler);
  return padded;
}

DimsView inner_axes(DimsView values) { return values.subspan(1, values.size() - 2); }

void bind_window(LaunchPlan& plan, Launch& launch, const Call& call, const Sliding& sliding) {
  sliding.bind(plan, launch, call);
  launch.set("outputs", sliding.outputs).set("taps", sliding.taps).set("strides", sliding.strides);
}

// With `is_idle` a thread takes no tap at all.
Launch& plan_slide(LaunchPlan& plan, const Call& call, const Routine& routine,
                   const Sliding& sliding, bool is_idle = false) {
  const View& y = call.results[0];
  const int64_t taps = is_idle ? 0 : element_count(sliding.taps);
  Launch& launch = plan.add(routine, groups_for(y.size()));
  bind_window(plan, launch, call, sliding);
  plan.reach(static_cast<double>(taps));
  launch.set("tap_lines", taps > 0 ? taps / sliding.taps.back() : 0);
  return launch.set("count", y.size()).set("features", y.shape.back());
}

// The weights are dense, or packed with their first axis innermost. Either way one step serves all
// the other axes.
void bind_filters(LaunchPlan& plan, Launch& launch, const Call& call, const Weights& weights,
                  int64_t groups) {
  const DimsView shape = call.operands[1].shape;
  const Dims strides = weights.strides(call, shape.size());
  const int64_t filter_step = strides[0];
  launch.point("w", argument::readable(plan, call, 1)).set("filter_step", filter_step);
  launch.set("weight_step", filter_step == 1 ? shape[0] : 1);
  launch.set("group_channels", shape.back()).set("group_features", shape[0] / groups);
}

}  // namespace

int64_t Sliding::axes_of(const ir::Window& window) {
  return std::max<int64_t>(std::ssize(window.strides), 2);
}

Sliding::Sliding(const Call& call, DimsView own_strides, DimsView own_dilations, DimsView own_taps)
    : inputs(on_two_axes(inner_axes(call.operands[0].shape), 1)),
      outputs(on_two_axes(inner_axes(call.results[0].shape), 1)),
      taps(on_two_axes(own_taps, 1)),
      strides(on_two_axes(own_strides, 1)),
      dilations(on_two_axes(own_dilations, 1)),
      before(on_two_axes(call.scalars, 0)),
      steps(on_two_axes(inner_axes(broadcast_strides(call.operands[0], call.operands[0].rank())),
                        0)) {}

void Sliding::print(Printer& printer, const ir::Window& window, DType dtype) {
  printer.define("AXES", axes_of(window)).input("x", dtype).add(sliding_text);
}

void Sliding::bind(LaunchPlan& plan, Launch& launch, const Call& call) const {
  for (size_t axis = 0; axis < inputs.size(); ++axis) {
    const auto real = [&](const Dims& values) { return static_cast<double>(values[axis]); };
    plan.reach(real(outputs) * real(strides) + real(taps) * real(dilations) +
               std::abs(real(before)));
  }
  const Dims all_steps = broadcast_strides(call.operands[0], call.operands[0].rank());
  launch.point("x", argument::readable(plan, call, 0))
      .set("inputs", inputs)
      .set("dilations", dilations);
  launch.set("before", before).set("steps", steps);
  launch.set("image_step", all_steps.front()).set("channel_step", all_steps.back());
}

// An image that came channels-first is contiguous from pixel to pixel.
Reading image_reading(const Call& call, int64_t groups) {
  const View& x = call.operands[0];
  Dims strides = broadcast_strides(x, x.rank());
  const int64_t channel_step = std::exchange(strides.back(), 0);
  const bool along_depth = std::abs(strides[x.rank() - 2]) != 1;
  return {along_depth, has_chunks(x.shape.back() / groups, channel_step, strides)};
}

Kernel kernel_of(const ir::Pool& op, const ir::Node& node, KernelRegistry& registry) {
  const DType dtype = node.result()->dtype();
  Printer printer;
  printer.define("Number", value_type(dtype)).define("IDENTITY", identity_of(op.combine, dtype));
  printer.define("first_channel(feature)", "feature");
  printer.define("take(p, total, offset, feature, tap)",
                 combined(op.combine, dtype, "total", "read_x(offset)"));
  printer.define("conclude(pixel, feature, total)", "write_y(ITEM, total)").output("y", dtype);
  Sliding::print(printer, op.window, dtype);
  const Routine routine = printer.add(window_text).print(registry, "pool", slide_text);

  Kernel kernel = planned("pool", [=, strides = op.window.strides, dilations = op.window.dilations,
                                   taps = op.kernel](LaunchPlan& plan, const Call& call) {
    plan_slide(plan, call, routine, {call, strides, dilations, taps}).point("y", Place::result());
  });
  kernel.scalars = op.window.before;
  return kernel;
}

Kernel kernel_of(const ir::Conv& op, const ir::Node& node, KernelRegistry& registry) {
  const Epilogue epilogue(node, op.epilogue);
  const Weights weights(node);
  const std::span<const ir::Extent> filters = node.operand(1)->shape();
  const std::span<const ir::Extent> shape = node.result()->shape();
  const int64_t groups = op.groups;
  Printer printer = epilogue.printer();
  Sliding::print(printer, op.window, node.operand(0)->dtype());
  printer.input("w", weights.dtype()).add(window_text).add(filters_text);
  const auto sliding_of = [strides = op.window.strides,
                           dilations = op.window.dilations](const Call& call) {
    return Sliding(call, strides, dilations, inner_axes(call.operands[1].shape));
  };

  Kernel kernel;
  if (has_narrow_groups(op, node.operand(1)->shape())) {
    printer.define("IS_DEPTHWISE", filters.back() == 1).add(narrow_group_text);
    const Routine routine = printer.print(registry, "narrow_conv", slide_text);
    kernel = planned("narrow_conv", [=](LaunchPlan& plan, const Call& call) {
      Launch& launch =
          plan_slide(plan, call, routine, sliding_of(call), call.operands[1].size() == 0);
      epilogue.bind(launch, call);
      bind_filters(plan, launch, call, weights, groups);
    });
  } else {
    const auto bound = [&](int64_t (*count)(std::span<const ir::Extent>)) {
      return GemmSizes{groups, count(shape.first(shape.size() - 1)), count(shape.last(1)) / groups,
                       count(filters.subspan(1))};
    };
    const Factors read{{"x", node.operand(0)->dtype()}, {"w", weights.dtype()}, {}, true};
    const Gemm gemm(registry, epilogue, printer.add(conv_factors_text), read, bound(min_elements),
                    bound(max_elements));
    kernel = planned("conv", [=](LaunchPlan& plan, const Call& call) {
      const View& y = call.results[0];
      const Sliding sliding = sliding_of(call);
      const GemmSizes sizes{groups, y.size() / y.shape.back(), y.shape.back() / groups,
                            element_count(call.operands[1].shape.subspan(1))};
      const Readings readings{image_reading(call, groups), {true, sizes.depth % 8 == 0}};
      gemm.plan(plan, call, sizes, readings, [&](Launch& launch) {
        bind_window(plan, launch, call, sliding);
        bind_filters(plan, launch, call, weights, groups);
      });
    });
  }
  kernel.needs = {runtime::Needs::any_strides, runtime::Needs::dense};
  kernel.scalars = op.window.before;
  return kernel;
}

}  // namespace ringlet::gpu::kernels
