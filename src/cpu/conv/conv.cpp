// States a convolution as a GEMM, and a transposed one as a GEMM for each phase.
//
// The outputs of a transposed convolution that are a stride apart are reached by the same taps,
// from neighbouring inputs. Such a phase is an ordinary convolution with a strided result.
#include <set>

#include "cpu/conv/integer_conv.hpp"
#include "cpu/conv/lines.hpp"
#include "cpu/conv/staging.hpp"
#include "cpu/conv/winograd.hpp"
#include "cpu/gemm/factors.hpp"
#include "cpu/gemm/matrices.hpp"

namespace ringlet::cpu {
namespace {

// Up to this many channels, one tap is too short a loop.
constexpr int64_t max_staged_channels = 7;
// Filters that about fit in L1 need no blocking, and their image no copy.
constexpr int64_t max_small_filter_elements = 10 << 10;

int64_t modulo(int64_t value, int64_t divisor) { return (value % divisor + divisor) % divisor; }

bool is_staged(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window.dilations.empty()) return false;
  if (!is_float_gemm(node)) return false;
  const std::optional<int64_t> channels = node.operand(1)->shape().back().constant();
  return channels && *channels <= max_staged_channels && conv->window.dilations.back() == 1;
}

// Whether every output reads one pixel that is in the image, which makes it a plain matmul.
bool is_pointwise(const Windows::Axis& axis) {
  return axis.shifts.size() == 1 && axis.shifts[0] >= 0 &&
         (axis.outputs - 1) * axis.stride + axis.shifts[0] < axis.pixels;
}

class Convolution {
 public:
  Convolution(const ir::Node& node, Factors factors)
      : op_(node.op), output_(node), factors_(std::move(factors)), is_staged_(is_staged(node)) {}

  void prepare(const Call& call) {
    factors_.prepare(op_, call);
    phases_.clear();
    staged_.reset();
    lines_.clear();
    if (std::holds_alternative<ir::Conv>(op_)) {
      add_convolution(call);
    } else {
      add_phases(call);
    }
    staging_bytes_ = staged_ ? staged_->bytes() : 0;
    gemm_bytes_ = 0;
    for (const Lines& lines : lines_) gemm_bytes_ = std::max(gemm_bytes_, lines.scratch_bytes());
    for (const Phase& phase : phases_) {
      gemm_bytes_ = std::max({gemm_bytes_, phase.gemm.scratch_bytes(),
                              phase.winograd ? phase.winograd->scratch_bytes() : 0});
    }
  }

  void run(Call& call) {
    std::byte* scratch = call.scratch(output_.scratch_bytes() + factors_.scratch_bytes() +
                                      staging_bytes_ + gemm_bytes_);
    output_.bind(call, scratch);
    scratch += output_.scratch_bytes();
    const auto [a, weights] = factors_.bind(call, scratch);
    scratch += factors_.scratch_bytes();
    const auto* image = reinterpret_cast<const float*>(a);
    if (staged_) {
      image = reinterpret_cast<float*>(scratch);
      staged_->copy(call.operands[0], reinterpret_cast<float*>(scratch), *call.threads);
      scratch += staging_bytes_;
    }
    for (const Lines& lines : lines_) lines.run(image, weights, output_, scratch, *call.threads);
    for (auto& [gemm, winograd, suits] : phases_) {
      if (!suits || !factors_.is_constant()) suits = winograd && winograd->suits(weights);
      if (*suits) {
        winograd->run(image, weights, output_, scratch, *call.threads);
      } else {
        gemm.run(reinterpret_cast<const std::byte*>(image), weights, output_, scratch,
                 *call.threads);
      }
    }
  }

 private:
  // An ordinary convolution has one.
  struct Phase {
    Gemm gemm;
    std::optional<Winograd> winograd;  // If it is quicker.
    std::optional<bool> suits;         // Whether it may take the weights, once a run has seen them.
  };

  // The batch axis and then the spatial ones, as if for a window of one tap.
  std::vector<Windows::Axis> plain_axes(const Call& call) const {
    const View image = factors_.left(call);
    std::vector<Windows::Axis> axes;
    for (int axis = 0; axis + 1 < image.rank(); ++axis) {
      axes.push_back({call.results[0].shape[axis], 1, {0}, image.shape[axis], image.strides[axis]});
    }
    return axes;
  }

  void add_convolution(const Call& call) {
    const ir::Window& window = window_of(op_);
    const DimsView kernel = call.operands[1].shape;
    std::vector<Windows::Axis> axes = plain_axes(call);
    for (size_t axis = 1; axis < axes.size(); ++axis) {
      axes[axis].stride = window.strides[axis - 1];
      axes[axis].shifts.resize(kernel[axis]);
      for (int64_t tap = 0; tap < kernel[axis]; ++tap) {
        axes[axis].shifts[tap] = tap * window.dilations[axis - 1] - call.scalars[axis - 1];
      }
    }
    std::vector<Indexing> operands = output_.prepare(call);
    int64_t depth = matrices().depth;
    if (joins_groups() || (is_staged_ && has_small_filters())) {
      return add_lines(call, std::move(axes), 0, std::move(operands));
    }
    if (is_staged_) {
      depth *= std::ssize(axes.back().shifts);
      merge_taps_of_line(call.operands[0], call.scalars.back(), axes);
    }
    add_problem(call, std::move(axes), depth, 0, std::move(operands));
  }

  bool joins_groups() const { return std::ssize(matrices().offsets) < groups_of(op_); }

  void add_lines(const Call& call, std::vector<Windows::Axis> axes, int64_t first_row,
                 std::vector<Indexing> operands) {
    const Channels channels{matrices().depth, call.operands[0].strides.back(),
                            joins_groups() ? matrices().columns / groups_of(op_) : 0};
    lines_.emplace_back(std::move(axes), channels, panels(), first_row, std::move(operands),
                        *call.threads);
  }

  bool has_small_filters() const {
    return panels().width > 1 && panels().storage == DType::f32 && panels().rows > 0 &&
           panels().rows * panels().columns <= max_small_filter_elements;
  }

  void merge_taps_of_line(const View& image, int64_t before, std::vector<Windows::Axis>& axes) {
    Windows::Axis& line = axes.back();
    const int64_t width = (line.outputs - 1) * line.stride + std::ssize(line.shifts);
    line.shifts = {0};
    if (before == 0 && width <= line.pixels &&
        is_dense(image.shape.last(2), image.strides.last(2))) {
      return;
    }
    staged_.emplace(image, before, width);
    line.pixels = width;
    const Dims strides = dense_strides(staged_->shape());
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].pixel_step = strides[axis];
  }

  void add_phases(const Call& call) {
    int64_t first_tap = 0;
    add_phases_from(1, call, plain_axes(call), output_.prepare(call), first_tap);
  }

  // Tries the remainders on this axis, and then on the later ones.
  void add_phases_from(size_t axis, const Call& call, const std::vector<Windows::Axis>& axes,
                       const std::vector<Indexing>& operands, int64_t& first_tap) {
    if (axis == axes.size()) {
      const auto is_empty = [](const Windows::Axis& each) { return each.outputs == 0; };
      const bool has_results = std::ranges::none_of(axes, is_empty);
      if (has_results && joins_groups()) {
        add_lines(call, axes, first_tap, operands);
      } else if (has_results) {
        add_problem(call, axes, matrices().depth, first_tap * matrices().depth, operands);
      }
      int64_t taps = 1;
      for (const Windows::Axis& each : axes) taps *= std::ssize(each.shifts);
      first_tap += taps;
      return;
    }
    const int64_t stride = window_of(op_).strides[axis - 1];
    const int64_t dilation = window_of(op_).dilations[axis - 1];
    const int64_t before = call.scalars[axis - 1];
    // Only those of taps and of outputs, since a stride may be far longer than either list.
    std::set<int64_t> remainders;
    for (int64_t tap = 0; tap < call.operands[1].shape[axis]; ++tap) {
      remainders.insert(tap * dilation % stride);
    }
    for (int64_t output = 0; output < std::min(stride, axes[axis].outputs); ++output) {
      remainders.insert(modulo(output + before, stride));
    }
    for (const int64_t remainder : remainders) {
      const int64_t first = modulo(remainder - before, stride);
      std::vector<Windows::Axis> phase = axes;
      phase[axis].outputs = divide_up(axes[axis].outputs - first, stride);
      phase[axis].shifts = taps_of_phase(call.operands[1].shape[axis], stride, dilation, remainder);
      for (int64_t& tap : phase[axis].shifts) tap = (first + before - tap * dilation) / stride;
      std::vector<Indexing> strided = operands;
      for (Indexing& operand : strided) {
        operand.offset += first * operand.steps[axis];
        operand.steps[axis] *= stride;
      }
      add_phases_from(axis + 1, call, phase, strided, first_tap);
    }
  }

  // The leading axes are the group and then `axes`. The taps' weights start at `first_row`.
  void add_problem(const Call& call, std::vector<Windows::Axis> axes, int64_t depth,
                   int64_t first_row, std::vector<Indexing> operands) {
    std::optional<Winograd> winograd;
    if (&factors_.format() == &float_format && !is_staged_ && groups_of(op_) == 1) {
      winograd = Winograd::plan(axes, {panels(), first_row, depth}, operands, call.threads->size());
    }
    const size_t rank = axes.size() + 1;
    Problem problem = factors_.problem();
    problem.extents = {std::ssize(matrices().offsets)};
    problem.columns = matrices().columns;
    problem.depth = depth;
    problem.a.steps = problem.b.steps = Dims(rank);
    problem.b.offset = first_row * panels().row_step;
    problem.epilogue_operands = std::move(operands);
    for (const Windows::Axis& axis : axes) problem.extents.push_back(axis.outputs);
    problem.a.steps[0] = depth;
    problem.b.steps[0] = panels().matrix_step();
    for (Indexing& operand : problem.epilogue_operands) {
      operand.steps.insert(operand.steps.begin(), problem.columns * operand.column_step);
    }
    // Windows let a tile run on from one line into the next, which a strided view cannot.
    const auto is_whole = [](const Windows::Axis& axis) { return axis.outputs == axis.pixels; };
    if (std::ranges::all_of(axes, is_pointwise) &&
        std::all_of(axes.begin() + (rank > 2 ? 2 : 1), axes.end(), is_whole)) {
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        problem.a.offset += axes[axis].shifts[0] * axes[axis].pixel_step;
        problem.a.steps[axis + 1] = axes[axis].stride * axes[axis].pixel_step;
      }
    } else {
      problem.position.steps = dense_strides(problem.extents);
      problem.position.steps[0] = 0;
      problem.windows.emplace(std::move(axes), depth, size_of(panels().left));
    }
    phases_.push_back({Gemm(std::move(problem), *call.threads), std::move(winograd)});
  }

  const Matrices& matrices() const { return factors_.matrices(); }
  const Panels& panels() const { return factors_.panels(); }

  ir::Op op_;
  Output output_;
  Factors factors_;
  bool is_staged_;

  std::optional<StagedImage> staged_;
  std::vector<Phase> phases_;
  std::vector<Lines> lines_;
  int64_t staging_bytes_ = 0;
  int64_t gemm_bytes_ = 0;
};

std::optional<Kernel> convolution_kernel(const ir::Node& node) {
  if (is_int8_gemm(node)) return integer_conv_kernel(node);
  if (!is_float_gemm(node)) return {};
  const Factors factors(node);
  Kernel kernel = make_kernel(node.is<ir::Conv>() ? factors.format().conv_step : node.traits().name,
                              Convolution(node, factors),
                              {is_staged(node) ? Needs::any_strides : factors.left_needs()},
                              window_of(node.op).before);
  kernel.writes_columns = true;
  return kernel;
}

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Conv& /*op*/, const ir::Node& node) {
  return convolution_kernel(node);
}

std::optional<Kernel> tuned_kernel(const ir::ConvTranspose& /*op*/, const ir::Node& node) {
  return convolution_kernel(node);
}

}  // namespace ringlet::cpu
