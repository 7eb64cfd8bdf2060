// The reduce and cumulative kernels.
#include <algorithm>
#include <array>

#include "cpu/combiner.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reductions.hpp"

namespace ringlet::cpu {
namespace {

constexpr int64_t scalar_work = 8;  // For each element, against a SIMD loop's 1.

// Reduces one run of neighbouring axes at a time, innermost first, through scratch memory.
class ReduceKernel {
 public:
  ReduceKernel(const ir::Reduce& op, DType dtype, const Combiner& combiner)
      : axes_(op.axes),
        size_(size_of(dtype)),
        combiner_(combiner),
        reducer_(dtype == DType::f32 ? reduction_routines().reducer(op.combine) : nullptr) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    stages_.clear();
    int64_t remaining = x.size();
    int64_t inner = 1;
    for (int axis = x.rank(); remaining > 0 && axis-- > 0;) {
      const int64_t extent = x.shape[axis];
      if (!std::ranges::binary_search(axes_, axis)) {
        inner *= extent;
      } else if (extent > 1) {
        if (stages_.empty() || stages_.back().inner != inner) stages_.emplace_back().inner = inner;
        remaining /= extent;
        stages_.back().extent *= extent;
        stages_.back().outer = remaining / inner;
      }
    }
    if (stages_.empty()) {
      // Each result is the total of one element, or of none.
      AroundAxis& only = stages_.emplace_back();
      only.inner = call.results[0].size();
      only.extent = remaining > 0 ? 1 : 0;
    }
  }

  void run(Call& call) const {
    const std::byte* from = call.operands[0].data;
    if (stages_.size() > 1) {
      // Each stage at least halves the data, so two buffers of the first one's size take turns.
      const int64_t bytes = stages_[0].outer * stages_[0].inner * size_;
      std::byte* scratch = call.scratch(2 * bytes);
      for (size_t i = 0; i + 1 < stages_.size(); ++i) {
        std::byte* to = scratch + static_cast<int64_t>(i % 2) * bytes;
        run_stage(stages_[i], from, to, *call.threads);
        from = to;
      }
    }
    run_stage(stages_.back(), from, call.results[0].data, *call.threads);
  }

 private:
  void run_stage(const AroundAxis& stage, const std::byte* from, std::byte* to,
                 ThreadPool& threads) const {
    if (reducer_ == nullptr) return run_scalar(stage, from, to, threads);
    const auto* x = reinterpret_cast<const float*>(from);
    auto* out = reinterpret_cast<float*>(to);
    if (stage.inner > 1) return run_across(stage, x, out, threads);
    for_ranges(threads, stage.outer, stage.extent, [&](int64_t begin, int64_t end) {
      reducer_->along_rows(x + begin * stage.extent, end - begin, stage.extent, out + begin);
    });
  }

  void run_across(const AroundAxis& stage, const float* x, float* out, ThreadPool& threads) const {
    static constexpr std::array<int64_t, 1> origin{0};
    const Taps taps{origin, stage.extent, stage.inner};
    const int64_t slab = stage.extent * stage.inner;
    if (stage.outer > 1) {
      return for_ranges(threads, stage.outer, slab, [&](int64_t begin, int64_t end) {
        reducer_->across_rows(x + begin * slab, taps, stage.inner, end - begin, slab,
                              out + begin * stage.inner, stage.inner);
      });
    }
    constexpr int64_t strip = 64;
    const int64_t strips = (stage.inner + strip - 1) / strip;
    for_ranges(threads, strips, strip * stage.extent, [&](int64_t begin, int64_t end) {
      const int64_t width = std::min(end * strip, stage.inner) - begin * strip;
      reducer_->across_rows(x + begin * strip, taps, width, 1, 0, out + begin * strip, width);
    });
  }

  void run_scalar(const AroundAxis& stage, const std::byte* x, std::byte* out,
                  ThreadPool& threads) const {
    for_ranges(threads, stage.lines(), stage.extent * scalar_work, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        combiner_.total(x + stage.start_of(line) * size_, stage.extent, stage.inner,
                        out + line * size_);
      }
    });
  }

  Dims axes_;
  int64_t size_;
  Combiner combiner_;
  const Reducer* reducer_;  // Preferred, if there is one.
  std::vector<AroundAxis> stages_;
};

struct CumulativeKernel {
  int64_t axis;
  int64_t size;
  Combiner combiner;
  AroundAxis shape;

  void prepare(const Call& call) { shape = AroundAxis(call.operands[0].shape, axis); }

  void run(Call& call) const {
    const auto run_lines = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t start = shape.start_of(line) * size;
        combiner.running(call.operands[0].data + start, shape.extent, shape.inner,
                         call.results[0].data + start);
      }
    };
    for_ranges(*call.threads, shape.lines(), shape.extent * scalar_work, run_lines);
  }
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Reduce& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  const auto combiner = find_combiner(op.combine, dtype);
  if (!combiner) return {};
  return make_kernel("reduce", ReduceKernel(op, dtype, *combiner), {Needs::dense});
}

std::optional<Kernel> tuned_kernel(const ir::Cumulative& op, const ir::Node& node) {
  const DType dtype = node.operand(0)->dtype();
  const auto combiner = find_combiner(op.combine, dtype);
  if (!combiner) return {};
  return in_place(make_kernel("cumulative", CumulativeKernel{op.axis, size_of(dtype), *combiner},
                              {Needs::dense}));
}

}  // namespace ringlet::cpu
