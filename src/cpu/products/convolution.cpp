// States a convolution as a Problem, and a transposed one as a Problem for each phase.
//
// The outputs of a transposed convolution that are a stride apart are reached by the same taps,
// from neighbouring inputs. Such a phase is an ordinary convolution with a strided result.
#include <set>

#include "cpu/products/gemm.hpp"
#include "cpu/products/kernels.hpp"
#include "cpu/products/lines.hpp"
#include "cpu/products/staging.hpp"
#include "cpu/products/weights.hpp"
#include "cpu/products/winograd.hpp"

namespace ringlet::cpu {
namespace {

using runtime::Call;
using runtime::View;

// Up to this many channels, one tap is too short a loop.
constexpr int64_t most_staged_channels = 7;
// Filters that about fit in L1 need no blocking, and their image no copy.
constexpr int64_t most_small_filter_elements = 10 << 10;

const ir::Window& window_of(const ir::Op& op) {
  const auto* conv = std::get_if<ir::Conv>(&op);
  return conv != nullptr ? conv->window : std::get<ir::ConvTranspose>(op).window;
}

int64_t modulo(int64_t value, int64_t divisor) { return (value % divisor + divisor) % divisor; }

bool is_staged(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window.dilations.empty()) return false;
  const std::optional<int64_t> channels = node.operand(1)->shape().back().constant();
  return channels && *channels <= most_staged_channels && conv->window.dilations.back() == 1;
}

// Whether every output reads one pixel that is in the image, which makes it a plain product.
bool is_pointwise(const Windows::Axis& axis) {
  return axis.shifts.size() == 1 && axis.shifts[0] >= 0 &&
         (axis.outputs - 1) * axis.stride + axis.shifts[0] < axis.pixels;
}

class Convolution {
 public:
  explicit Convolution(const ir::Node& node)
      : op_(node.op), output_(node), storage_(packed_storage(node)), is_staged_(is_staged(node)) {}

  void prepare(const Call& call) {
    const View& weights = call.operands[1];
    matrices_ = matrices_of(op_, weights.shape, weights.strides);
    panels_ = Panels::of(matrices_.rows(), matrices_.columns, storage_.value_or(DType::f32));
    threads_ = call.threads->size();
    gemms_.clear();
    staged_.reset();
    winograds_.clear();
    lines_.reset();
    if (std::holds_alternative<ir::Conv>(op_)) {
      add_convolution(call);
    } else {
      add_phases(call);
    }
    packing_bytes_ =
        storage_ ? 0
                 : whole_lines(std::ssize(matrices_.offsets) * panels_.matrix_step() * float_bytes);
    staging_bytes_ = staged_ ? staged_->bytes() : 0;
    gemm_bytes_ = lines_ ? lines_->scratch_bytes() : 0;
    for (const Winograd& each : winograds_)
      gemm_bytes_ = std::max(gemm_bytes_, each.scratch_bytes());
    for (const Gemm& gemm : gemms_) gemm_bytes_ = std::max(gemm_bytes_, gemm.scratch_bytes());
  }

  void run(Call& call) {
    std::byte* scratch =
        call.scratch(output_.scratch_bytes() + packing_bytes_ + staging_bytes_ + gemm_bytes_);
    output_.bind(call, scratch);
    scratch += output_.scratch_bytes();
    const std::byte* weights = call.operands[1].data;
    if (!storage_) {
      matrices_.data = weights;
      pack(matrices_, panels_, scratch, *call.threads);
      weights = scratch;
      scratch += packing_bytes_;
    }
    auto* image = call.operands[0].as<float>();
    if (staged_) {
      image = reinterpret_cast<float*>(scratch);
      staged_->copy(call.operands[0], image, *call.threads);
      scratch += staging_bytes_;
    }
    for (const Winograd& each : winograds_)
      each.run(image, weights, output_, scratch, *call.threads);
    if (lines_) lines_->run(image, weights, output_, scratch, *call.threads);
    for (const Gemm& gemm : gemms_) gemm.run(image, weights, output_, scratch, *call.threads);
  }

 private:
  // The batch axis and then the spatial ones, as if for a window of one tap.
  static std::vector<Windows::Axis> plain_axes(const Call& call) {
    const View& image = call.operands[0];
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
    std::vector<Stream> members = output_.prepare(call);
    if (std::ssize(matrices_.offsets) < groups()) {
      lines_.emplace(std::move(axes), std::nullopt, panels_, std::move(members), *call.threads);
      return;
    }
    int64_t depth = matrices_.depth;
    if (is_staged_ && has_small_filters()) {
      lines_.emplace(std::move(axes), Channels{depth, call.operands[0].strides.back()}, panels_,
                     std::move(members), *call.threads);
      return;
    }
    if (is_staged_) {
      depth *= std::ssize(axes.back().shifts);
      merge_taps_of_line(call.operands[0], call.scalars.back(), axes);
    }
    add_problem(std::move(axes), depth, 0, std::move(members));
  }

  bool has_small_filters() const {
    return panels_.width > 1 && panels_.storage == DType::f32 && panels_.rows > 0 &&
           panels_.rows * panels_.columns <= most_small_filter_elements;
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
                       const std::vector<Stream>& members, int64_t& first_tap) {
    if (axis == axes.size()) {
      const auto is_empty = [](const Windows::Axis& each) { return each.outputs == 0; };
      if (std::ranges::none_of(axes, is_empty)) {
        add_problem(axes, matrices_.depth, first_tap * matrices_.depth, members);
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
      std::vector<Stream> strided = members;
      for (Stream& member : strided) {
        member.offset += first * member.steps[axis];
        member.steps[axis] *= stride;
      }
      add_phases_from(axis + 1, call, phase, strided, first_tap);
    }
  }

  // The leading axes are the group and then `axes`. The taps' weights start at `first_row`.
  void add_problem(std::vector<Windows::Axis> axes, int64_t depth, int64_t first_row,
                   std::vector<Stream> members) {
    if (!is_staged_ && groups() == 1) {
      if (auto plan = Winograd::plan(axes, {panels_, first_row, depth}, members, threads_)) {
        winograds_.push_back(*std::move(plan));
        return;
      }
    }
    const size_t rank = axes.size() + 1;
    Problem problem{.extents = {std::ssize(matrices_.offsets)},
                    .columns = matrices_.columns,
                    .depth = depth,
                    .a = {.steps = Dims(rank)},
                    .b = {.offset = first_row * panels_.width, .steps = Dims(rank)},
                    .panels = panels_,
                    .members = std::move(members)};
    for (const Windows::Axis& axis : axes) problem.extents.push_back(axis.outputs);
    problem.a.steps[0] = depth;
    problem.b.steps[0] = panels_.matrix_step();
    for (Stream& member : problem.members) {
      member.steps.insert(member.steps.begin(), problem.columns * member.column_step);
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
      problem.windows.emplace(std::move(axes), depth);
    }
    gemms_.emplace_back(std::move(problem), threads_);
  }

  int64_t groups() const {
    const auto* conv = std::get_if<ir::Conv>(&op_);
    return conv != nullptr ? conv->groups : std::get<ir::ConvTranspose>(op_).groups;
  }

  ir::Op op_;
  Output output_;
  std::optional<DType> storage_;  // If the weights are packed.
  bool is_staged_;

  int threads_ = 1;
  Matrices matrices_;
  Panels panels_;
  std::optional<StagedImage> staged_;
  std::vector<Gemm> gemms_;
  std::vector<Winograd> winograds_;
  std::optional<Lines> lines_;
  int64_t packing_bytes_ = 0;
  int64_t staging_bytes_ = 0;
  int64_t gemm_bytes_ = 0;
};

}  // namespace

runtime::Kernel convolution_kernel(const ir::Node& node) {
  runtime::Kernel kernel = runtime::Kernel::of(Convolution(node));
  kernel.name = node.traits().name;
  kernel.scalars = window_of(node.op).before;
  kernel.writes_columns = true;
  if (!is_staged(node)) kernel.needs = {runtime::Needs::unit_last_stride};
  return kernel;
}

}  // namespace ringlet::cpu
