// A transposed convolution as an implicit GEMM, in which each result gathers its own sum.
//
// With a stride of s and no dilation, outputs that are s apart take the same taps, one in every s.
// So each such phase is a product of its own, and none multiplies the zeros between the inputs.
#include "gpu/kernels/codegen/arguments.hpp"
#include "gpu/kernels/families.hpp"
#include "gpu/kernels/gemm.hpp"
#include "gpu/kernels/weights.hpp"
#include "gpu/kernels/windows.hpp"

namespace ringlet::gpu::kernels {
namespace {

// A batch is a group and a phase, a row is a pixel of that phase, and the depth runs over the
// phase's taps and then channels. Phases differ by one in their pixels and taps, and each is given
// the most: `outputs` and `taps` have the true counts.
constexpr std::string_view transposed_factors_text = R"(
PARAMETER Divisor phases[AXES], phase_outputs[AXES], phase_taps[AXES], strides[AXES];
PARAMETER Divisor group_channels;
PARAMETER Index outputs[AXES], taps[AXES], skews[AXES], filter_size, group_features;

typedef struct { Index group, first_output[AXES], first_tap[AXES]; } Phase;
typedef struct { Phase phase; Index image, output[AXES]; } Row;
typedef struct { Phase phase; Index start; } Column;

DEVICE Phase phase_of(const Arguments p, Index batch) {
  Phase phase;
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    phase.first_output[axis] = peel(&batch, p.phases[axis]);
    Index skewed = phase.first_output[axis] + p.skews[axis];
    phase.first_tap[axis] = peel(&skewed, p.phases[axis]);
  }
  phase.group = batch;
  return phase;
}

// Takes the innermost coordinate off a count of the phase's taps, and gives it among all taps.
DEVICE Index peel_tap(const Arguments p, Phase phase, int axis, Index* tap) {
  return phase.first_tap[axis] + peel(tap, p.phase_taps[axis]) * p.phases[axis].value;
}

DEVICE Row row_of(const Arguments p, Index batch, Index pixel) {
  Row row;
  row.phase = phase_of(p, batch);
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    const Index turn = peel(&pixel, p.phase_outputs[axis]);
    row.output[axis] = row.phase.first_output[axis] + turn * p.phases[axis].value;
  }
  row.image = pixel;
  return row;
}

DEVICE Column column_of(const Arguments p, Index batch, Index feature) {
  Column column;
  column.phase = phase_of(p, batch);
  column.start = column.phase.group * p.group_channels.value * p.filter_size + feature;
  return column;
}

DEVICE Index result_row(const Arguments p, Index batch, Index pixel) {
  const Row row = row_of(p, batch, pixel);
  Index line = row.image;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    line = line >= 0 && row.output[axis] < p.outputs[axis] ? line * p.outputs[axis] + row.output[axis] : -1;
  }
  return line;
}

DEVICE Index result_column(const Arguments p, Index batch, Index feature) {
  return phase_of(p, batch).group * p.group_features + feature;
}

DEVICE Location left_at(const Arguments p, Row row, Index k) {
  const Index channel = row.phase.group * p.group_channels.value + peel(&k, p.group_channels);
  Index offset = row.image * p.image_step + channel * p.channel_step;
  bool is_inside = true;
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    const Index tap = peel_tap(p, row.phase, axis, &k);
    const Index spread = row.output[axis] + p.before[axis] - tap * p.dilations[axis];
    Index at = spread < 0 ? 0 : spread;
    const Index between = peel(&at, p.strides[axis]);
    is_inside &= (tap < p.taps[axis]) & (spread >= 0) & (between == 0) & (at < p.inputs[axis]);
    offset += (is_inside ? at : 0) * p.steps[axis];
  }
  return location_of(offset, is_inside);
}

DEVICE Location right_at(const Arguments p, Column column, Index k) {
  Index offset = column.start + peel(&k, p.group_channels) * p.filter_size;
  Index tap_step = p.group_features;
  bool is_inside = true;
  UNROLL for (int axis = AXES - 1; axis >= 0; --axis) {
    const Index tap = peel_tap(p, column.phase, axis, &k);
    is_inside &= tap < p.taps[axis];
    offset += (is_inside ? tap : 0) * tap_step;
    tap_step *= p.taps[axis];
  }
  return location_of(offset, is_inside);
}
)";

struct Phases {
  Dims counts, outputs, taps;
  Dims skews;  // From a phase's first output to its first tap.

  explicit Phases(const Sliding& sliding) {
    for (size_t axis = 0; axis < sliding.strides.size(); ++axis) {
      const int64_t stride = sliding.strides[axis];
      const int64_t count =
          sliding.dilations[axis] == 1 && stride <= sliding.outputs[axis] ? stride : 1;
      counts.push_back(count);
      outputs.push_back(divide_up(sliding.outputs[axis], count));
      taps.push_back(divide_up(sliding.taps[axis], count));
      skews.push_back((sliding.before[axis] % count + count) % count);
    }
  }
};

}  // namespace

Kernel kernel_of(const ir::ConvTranspose& op, const ir::Node& node, KernelRegistry& registry) {
  const Epilogue epilogue(node, op.epilogue);
  Printer printer = epilogue.printer();
  Sliding::print(printer, op.window, node.operand(0)->dtype());
  printer.input("w", Weights(node).dtype()).add(transposed_factors_text);
  const std::span<const ir::Extent> shape = node.result()->shape();
  const std::span<const ir::Extent> filters = node.operand(1)->shape();
  const int64_t pixels = max_elements(shape.first(shape.size() - 1));
  const GemmSizes min_sizes{op.groups, 0, min_elements(filters.last(1))};
  const GemmSizes max_sizes{max_elements(shape), pixels, max_elements(filters.last(1)),
                            max_elements(filters.first(filters.size() - 1))};
  const Factors read{{"x", node.operand(0)->dtype()}, {"w", Weights(node).dtype()}, {}, true};
  const Gemm gemm(registry, epilogue, printer, read, min_sizes, max_sizes);

  Kernel kernel = planned(
      "conv_transpose", [=, groups = op.groups, strides = op.window.strides,
                         dilations = op.window.dilations](LaunchPlan& plan, const Call& call) {
        const DimsView weights = call.operands[1].shape;
        const Sliding sliding(call, strides, dilations, weights.subspan(1, weights.size() - 2));
        const Phases phases(sliding);
        const int64_t channels = weights[0] / groups;
        const GemmSizes sizes{groups * element_count(phases.counts),
                              call.results[0].shape[0] * element_count(phases.outputs),
                              weights.back(), element_count(phases.taps) * channels};
        const Readings readings{image_reading(call, groups), {false, sizes.columns % 8 == 0}};
        gemm.plan(plan, call, sizes, readings, [&](Launch& launch) {
          sliding.bind(plan, launch, call);
          launch.point("w", argument::readable(plan, call, 1))
              .set("filter_size", element_count(weights.subspan(1)));
          launch.set("phases", phases.counts).set("skews", phases.skews);
          launch.set("phase_outputs", phases.outputs).set("phase_taps", phases.taps);
          launch.set("outputs", sliding.outputs)
              .set("taps", sliding.taps)
              .set("strides", sliding.strides);
          launch.set("group_channels", channels).set("group_features", weights.back());
        });
      });
  kernel.needs = {runtime::Needs::any_strides, runtime::Needs::dense};
  kernel.scalars = op.window.before;
  return kernel;
}

}  // namespace ringlet::gpu::kernels
