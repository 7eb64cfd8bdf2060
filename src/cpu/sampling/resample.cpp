// The kernel for resample and separable_resample, in f32. It plans each run, since only the taps
// show which axes stay as they are: a model with free extents names its batch and channels too.
#include <algorithm>

#include "cpu/loop_nest.hpp"
#include "cpu/sampling/resample_pass.hpp"

namespace ringlet::cpu {
namespace {

bool changes_nothing(const AxisTaps& taps) {
  if (taps.from != taps.to) return false;
  for (int64_t i = 0; i < taps.to; ++i) {
    float total = 0;
    for (int64_t tap = i * taps.count; tap < (i + 1) * taps.count; ++tap) {
      if (taps.positions[tap] != i) return false;
      total += taps.weights[tap];
    }
    if (total != 1) return false;
  }
  return true;
}

class ResampleKernel {
 public:
  explicit ResampleKernel(const ir::SeparableResample& op) : axes_(op.axes) {
    if (!op.before.empty()) before_.emplace(op.before);
    if (!op.after.empty()) after_.emplace(op.after);
  }

  void prepare(const Call& call) {
    shape_.reserve(call.operands[0].rank());
    changes_.reserve(axes_.size());
    passes_.reserve(axes_.size());
  }

  // What passes between two passes lies in one or the other half of the scratch.
  void run(Call& call) {
    find_changes(call);
    shape_.assign(call.operands[0].shape.begin(), call.operands[0].shape.end());
    passes_.clear();
    between_bytes_ = 0;
    add_passes(true);
    add_passes(false);

    int64_t shared_bytes = 0;
    for (const ResamplePass& pass : passes_) {
      shared_bytes = std::max(shared_bytes, pass.shared_bytes(*routines_));
    }
    const int64_t halves = std::min<int64_t>(std::ssize(passes_) - 1, 2);
    std::byte* scratch = call.scratch(halves * between_bytes_ + shared_bytes);
    ResamplePass::End from = end_at(call.operands[0], before_);
    for (int64_t i = 0; i < std::ssize(passes_); ++i) {
      const ResamplePass::End to =
          i + 1 == std::ssize(passes_)
              ? end_at(call.results[0], after_)
              : ResamplePass::End{scratch + i % 2 * between_bytes_, sizeof(float), nullptr};
      passes_[i].run(call, *routines_, from, to, scratch + halves * between_bytes_);
      from = to;
    }
  }

 private:
  struct Change {
    int64_t axis;
    AxisTaps taps;
  };

  static ResamplePass::End end_at(const View& x, const std::optional<CompiledFormula>& formula) {
    return {x.data, static_cast<int64_t>(size_of(x.dtype)), formula ? &*formula : nullptr};
  }

  // From the last axis to the first. There is at least one.
  void find_changes(const Call& call) {
    changes_.clear();
    for (size_t i = axes_.size(); i-- > 0;) {
      const View& positions = call.operands[1 + 2 * i];
      const AxisTaps taps{positions.as<int64_t>(), call.operands[2 + 2 * i].as<float>(),
                          call.operands[0].shape[axes_[i]], positions.shape[0], positions.shape[1]};
      if ((i == 0 && changes_.empty()) || !changes_nothing(taps))
        changes_.push_back({axes_[i], taps});
    }
  }

  // Neighbouring axes share a pass. Adds either the passes that shrink the tensor or the others.
  void add_passes(bool shrinking) {
    // With fewer floats in a pixel, a call for each would cost more than its work.
    constexpr int64_t fewest_in_line = 64;
    for (size_t i = 0; i < changes_.size(); ++i) {
      const Change& inner = changes_[i];
      const bool is_pair = i + 1 < changes_.size() && changes_[i + 1].axis + 1 == inner.axis;
      const Change& outer = changes_[is_pair ? ++i : i];
      if ((inner.taps.to * outer.taps.to < inner.taps.from * outer.taps.from) != shrinking)
        continue;

      if (!passes_.empty()) {
        between_bytes_ = std::max(between_bytes_, (byte_count(DType::f32, shape_) + 63) / 64 * 64);
      }
      ResamplePass& pass = passes_.emplace_back();
      pass.images = AroundAxis(shape_, outer.axis).outer;
      pass.channels = AroundAxis(shape_, inner.axis).inner;
      if (is_pair || pass.channels >= fewest_in_line) pass.down = outer.taps;
      if (is_pair || !pass.down) pass.across = inner.taps;
      shape_[outer.axis] = outer.taps.to;
      shape_[inner.axis] = inner.taps.to;
    }
  }

  const BlendRoutines* routines_ = &blend_routines();
  Dims axes_;
  std::optional<CompiledFormula> before_, after_;

  // Valid during a run.
  std::vector<Change> changes_;
  std::vector<ResamplePass> passes_;
  Dims shape_;  // After the passes so far.
  int64_t between_bytes_ = 0;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::SeparableResample& op, const ir::Node& node) {
  if (node.operand(2)->dtype() != DType::f32) return {};
  for (const ir::Formula* formula : {&op.before, &op.after}) {
    if (std::ranges::count(formula->code, DType::string, &ir::Instruction::dtype) > 0) return {};
  }
  return make_kernel("resample", ResampleKernel(op),
                     std::vector(node.operands().size(), Needs::dense));
}

std::optional<Kernel> tuned_kernel(const ir::Resample& op, const ir::Node& node) {
  return tuned_kernel(ir::SeparableResample{{op.axis}}, node);
}

}  // namespace ringlet::cpu
