// States a convolution of 8-bit integers as a GEMM.
#include "cpu/conv/integer_conv.hpp"

#include <algorithm>

#include "cpu/gemm/factors.hpp"

namespace ringlet::cpu {
namespace {

bool stays_inside(const Windows::Axis& axis) {
  return !axis.shifts.empty() && axis.shifts.front() >= 0 &&
         (axis.outputs - 1) * axis.stride + axis.shifts.back() < axis.pixels;
}

bool reads_every_pixel(const Windows::Axis& axis) {
  return axis.shifts == Dims{0} && axis.outputs == axis.pixels && stays_inside(axis);
}

class IntegerConvolution {
 public:
  explicit IntegerConvolution(const ir::Node& node)
      : conv_(*node.as<ir::Conv>()), output_(node), factors_(node) {}

  void prepare(const Call& call) {
    factors_.prepare(conv_, call);
    const Matrices& matrices = factors_.matrices();
    std::vector<Windows::Axis> axes = axes_of(call);
    Problem problem = factors_.problem();
    problem.columns = matrices.columns;
    problem.depth = matrices.depth;
    // Where a window's taps along a line follow one another in memory, they are one longer tap.
    if (Windows::Axis& line = axes.back();
        conv_.groups == 1 && stays_inside(line) && line.pixel_step == matrices.depth &&
        line.shifts.back() - line.shifts.front() + 1 == std::ssize(line.shifts)) {
      problem.depth *= std::ssize(line.shifts);
      line.shifts.resize(1);
    }

    // The leading axes are the group and then `axes`.
    problem.extents = {std::ssize(matrices.offsets)};
    for (const Windows::Axis& axis : axes) problem.extents.push_back(axis.outputs);
    problem.a.steps = problem.b.steps = Dims(problem.extents.size());
    problem.a.steps[0] = matrices.depth;
    problem.b.steps[0] = problem.panels.matrix_step();
    problem.epilogue_operands = output_.prepare(call);
    for (Indexing& operand : problem.epilogue_operands) {
      operand.steps.insert(operand.steps.begin(), problem.columns * operand.column_step);
    }
    if (std::ranges::all_of(axes, reads_every_pixel)) {
      for (size_t i = 0; i < axes.size(); ++i) problem.a.steps[i + 1] = axes[i].pixel_step;
    } else {
      problem.position.steps = dense_strides(problem.extents);
      problem.position.steps[0] = 0;
      const int64_t tap_bytes = matrices.is_depthwise ? problem.columns : problem.depth;
      problem.windows.emplace(std::move(axes), tap_bytes, 1);
    }
    gemm_.emplace(std::move(problem), *call.threads);
  }

  void run(Call& call) {
    std::byte* scratch = call.scratch(factors_.scratch_bytes() + gemm_->scratch_bytes());
    output_.bind(call, scratch);
    const auto [image, weights] = factors_.bind(call, scratch);
    gemm_->run(image, weights, output_, scratch + factors_.scratch_bytes(), *call.threads);
  }

 private:
  // The batch axis and then the spatial ones.
  std::vector<Windows::Axis> axes_of(const Call& call) const {
    const View& image = call.operands[0];
    std::vector<Windows::Axis> axes{{image.shape[0], 1, {0}, image.shape[0], image.strides[0]}};
    for (int axis = 1; axis + 1 < image.rank(); ++axis) {
      Dims shifts(call.operands[1].shape[axis]);
      for (int64_t tap = 0; tap < std::ssize(shifts); ++tap) {
        shifts[tap] = tap * conv_.window.dilations[axis - 1] - call.scalars[axis - 1];
      }
      axes.push_back({call.results[0].shape[axis], conv_.window.strides[axis - 1],
                      std::move(shifts), image.shape[axis], image.strides[axis]});
    }
    return axes;
  }

  ir::Conv conv_;
  Output output_;
  Factors factors_;
  std::optional<Gemm> gemm_;
};

}  // namespace

Kernel integer_conv_kernel(const ir::Node& node) {
  Kernel kernel = make_kernel(int8_format.conv_step, IntegerConvolution(node),
                              {Needs::unit_last_stride}, node.as<ir::Conv>()->window.before);
  kernel.writes_columns = true;
  return kernel;
}

}  // namespace ringlet::cpu
