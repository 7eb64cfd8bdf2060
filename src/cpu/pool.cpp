// The pool kernel, for any number of spatial axes. It works through lines of output along the last
// one, and within a line through runs of positions that have the same taps in range.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reductions.hpp"

namespace ringlet::cpu {
namespace {

// The taps of one output position that fall inside the input, along one axis.
struct Reach {
  int64_t first;  // An input position.
  int64_t taps;
};

class PoolKernel {
 public:
  PoolKernel(const ir::Pool& op, const Reducer& reducer)
      : kernel_(op.kernel),
        strides_(op.window.strides),
        dilations_(op.window.dilations),
        reducer_(reducer) {}

  void prepare(const Call& call) {
    const View& result = call.results[0];
    const size_t last = kernel_.size() - 1;
    assign_dense_strides(x_strides_, call.operands[0].shape);
    lines_ = element_count(result.shape.first(last + 1));
    most_starts_ = 1;
    for (size_t axis = 0; axis < last; ++axis) {
      most_starts_ *= std::min(kernel_[axis], call.operands[0].shape[axis + 1] + 1);
    }
    const int64_t width = std::min(kernel_[last], call.operands[0].shape[last + 1] + 1);
    tasks_ = std::min(lines_, task_count(*call.threads, result.size() * most_starts_ * width));
    runs_.clear();
    for (int64_t position = 0; position < result.shape[last + 1]; ++position) {
      const Reach here = reach(call, last, position);
      if (runs_.empty() || !runs_.back().continues_with(here, strides_[last])) {
        runs_.push_back({here, 0});
      }
      ++runs_.back().length;
    }
  }

  void run(Call& call) const {
    const int64_t room = (most_starts_ + 15) / 16 * 16;  // Whole cache lines for each worker.
    auto* scratch = reinterpret_cast<int64_t*>(call.scratch(call.threads->size() * room * 8));
    call.threads->run(tasks_, [&](int64_t task, int worker) {
      for (int64_t line = lines_ * task / tasks_; line < lines_ * (task + 1) / tasks_; ++line) {
        run_line(call, line, list_starts(call, line, scratch + worker * room));
      }
    });
  }

 private:
  struct Run {
    Reach reach;  // Of its first position.
    int64_t length;

    bool continues_with(const Reach& next, int64_t stride) const {
      return next.taps == reach.taps && next.first == reach.first + length * stride;
    }
  };

  Reach reach(const Call& call, size_t axis, int64_t position) const {
    const int64_t dilation = dilations_[axis];
    const int64_t origin = position * strides_[axis] - call.scalars[axis];
    const auto taps_before = [&](int64_t limit) {
      return limit <= origin ? 0 : std::min((limit - origin - 1) / dilation + 1, kernel_[axis]);
    };
    const int64_t skipped = taps_before(0);
    const int64_t taps = taps_before(call.operands[0].shape[axis + 1]) - skipped;
    return {taps > 0 ? origin + skipped * dilation : 0, taps};
  }

  // The offset of each line of input that an output line reads.
  DimsView list_starts(const Call& call, int64_t line, int64_t* starts) const {
    int64_t count = 1;
    starts[0] = 0;
    for (size_t axis = kernel_.size() - 1; axis-- > 0;) {
      const int64_t extent = call.results[0].shape[axis + 1];
      const auto [first, taps] = reach(call, axis, line % extent);
      line /= extent;
      for (int64_t tap = taps; tap-- > 0;) {
        const int64_t offset = (first + tap * dilations_[axis]) * x_strides_[axis + 1];
        for (int64_t i = 0; i < count; ++i) starts[tap * count + i] = starts[i] + offset;
      }
      count *= taps;
    }
    for (int64_t i = 0; i < count; ++i) starts[i] += line * x_strides_[0];
    return {starts, static_cast<size_t>(count)};
  }

  void run_line(const Call& call, int64_t line, DimsView starts) const {
    const DimsView shape = call.results[0].shape;
    const int64_t channels = shape.back();
    float* out = call.results[0].as<float>() + line * shape[shape.size() - 2] * channels;
    for (const Run& run : runs_) {
      const Taps taps{starts, run.reach.taps, dilations_.back() * channels};
      reducer_.across_rows(call.operands[0].as<float>() + run.reach.first * channels, taps,
                           channels, run.length, strides_.back() * channels, out);
      out += run.length * channels;
    }
  }

  Dims kernel_, strides_, dilations_;
  Reducer reducer_;
  Dims x_strides_;
  std::vector<Run> runs_;
  int64_t lines_ = 0;
  int64_t most_starts_ = 0;
  int64_t tasks_ = 1;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Pool& op, const ir::Node& node) {
  const Reducer* reducer = reduction_routines().reducer(op.combine);
  if (node.operand(0)->dtype() != DType::f32 || reducer == nullptr || op.kernel.empty()) return {};
  return make_kernel("pool", PoolKernel(op, *reducer), {Needs::dense}, op.window.before);
}

}  // namespace ringlet::cpu
