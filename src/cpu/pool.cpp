// The pool kernel, for any number of spatial axes. It works through lines of output along the last
// one, and within a line through runs of positions that have the same taps in range.
#include <algorithm>

#include "cpu/combiner.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reducers.hpp"
#include "cpu/simd/tile.hpp"

namespace ringlet::cpu {
namespace {

// The taps of one output position that fall inside the input, along one axis.
struct Reach {
  int64_t first;  // An input position.
  int64_t taps;
};

class PoolKernel {
 public:
  PoolKernel(const ir::Pool& op, DType dtype, TileRoutine combine, const Combiner& combiner)
      : kernel_(op.kernel),
        strides_(op.window.strides),
        dilations_(op.window.dilations),
        size_(size_of(dtype)),
        reducer_(dtype == DType::f32 ? find_reducer(op.combine, dtype) : nullptr),
        combine_(combine) {
    combiner.total(nullptr, 0, 0, reinterpret_cast<std::byte*>(&identity_));
  }

  void prepare(const Call& call) {
    const View& result = call.results[0];
    const size_t last = kernel_.size() - 1;
    x_strides_.assign(call.operands[0].strides.begin(), call.operands[0].strides.end());
    lines_ = element_count(result.shape.first(last + 1));
    max_starts_ = 1;
    for (size_t axis = 0; axis < last; ++axis) {
      max_starts_ *= std::min(kernel_[axis], call.operands[0].shape[axis + 1] + 1);
    }
    const int64_t width = std::min(kernel_[last], call.operands[0].shape[last + 1] + 1);
    tasks_ = std::min(lines_, task_count(*call.threads, result.size() * max_starts_ * width));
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
    const int64_t room = (max_starts_ + 15) / 16 * 16;  // Whole cache lines for each worker.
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
    const size_t along = shape.size() - 2;
    const int64_t out_step = call.results[0].strides[along];
    std::byte* out = call.results[0].data + line * shape[along] * out_step * size_;
    const int64_t x_step = strides_.back() * x_strides_[along];
    for (const Run& run : runs_) {
      const Taps taps{starts, run.reach.taps, dilations_.back() * x_strides_[along]};
      const std::byte* x = call.operands[0].data + run.reach.first * x_strides_[along] * size_;
      if (reducer_ != nullptr) {
        reducer_->across_rows(reinterpret_cast<const float*>(x), taps, channels, run.length, x_step,
                              reinterpret_cast<float*>(out), out_step);
      } else {
        combine_tap_by_tap({x, x_step, 1}, taps, {out, out_step, run.length, channels});
      }
      out += run.length * out_step * size_;
    }
  }

  void combine_tap_by_tap(const Strided& x, const Taps& taps, const OutputTile& tile) const {
    const Strided identity{reinterpret_cast<const std::byte*>(&identity_), 0, 0};
    const Strided so_far{tile.out, tile.out_row, 1};
    copy_matrix(size_, tile.rows, tile.columns, identity, tile.out, tile.out_row);
    for (const int64_t start : taps.starts) {
      for (int64_t tap = 0; tap < taps.count; ++tap) {
        const Strided next{x.data + (start + tap * taps.stride) * size_, x.row, 1};
        combine_(tile, so_far, next, next);
      }
    }
  }

  Dims kernel_, strides_, dilations_;
  int64_t size_;
  const Reducer* reducer_;  // Preferred, if there is one.
  TileRoutine combine_;
  int64_t identity_ = 0;  // Holds one element.
  Dims x_strides_;
  std::vector<Run> runs_;
  int64_t lines_ = 0;
  int64_t max_starts_ = 0;
  int64_t tasks_ = 1;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Pool& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  const bool is_max = op.combine == ir::Combine::max;
  const TileRoutine combine =
      arithmetic_routine(is_max ? ir::ScalarOp::max : ir::ScalarOp::add, dtype);
  const auto combiner = find_combiner(op.combine, dtype);
  if (combine == nullptr || !combiner || op.kernel.empty()) return {};
  Kernel kernel = make_kernel("pool", PoolKernel(op, dtype, combine, *combiner),
                              {Needs::unit_last_stride}, op.window.before);
  kernel.writes_columns = true;
  return kernel;
}

}  // namespace ringlet::cpu
