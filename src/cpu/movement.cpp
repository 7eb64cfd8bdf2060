// Kernels that only move elements, of any type, as planned copies: copy, concat, pad.
#include <algorithm>
#include <numeric>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"

namespace ringlet::cpu {
namespace {

struct CopyKernel {
  StridedCopy copy;

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    copy.plan(size_of(x.dtype), x.shape, x.strides, call.results[0].strides, call.threads);
  }

  void run(Call& call) const {
    copy.run(call.operands[0].data, call.results[0].data, *call.threads);
  }
};

struct ConcatKernel {
  struct Part {
    StridedCopy copy;
    int64_t offset = 0;  // In the result, in bytes.
  };

  int64_t axis;
  std::vector<Part> parts;

  void prepare(const Call& call) {
    const View& result = call.results[0];
    const int64_t size = size_of(result.dtype);
    const int64_t inner = element_count(result.shape.subspan(axis + 1));
    parts.resize(call.operands.size());
    int64_t offset = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const View& x = call.operands[i];
      parts[i].copy.plan(size, x.shape, x.strides, result.strides, call.threads);
      parts[i].offset = offset;
      offset += x.shape[axis] * inner * size;
    }
  }

  void run(Call& call) const {
    std::byte* out = call.results[0].data;
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].copy.run(call.operands[i].data, out + parts[i].offset, *call.threads);
    }
  }
};

// Copies the operand into the middle, and then grows that box to full size, one axis at a time.
// Each slab of border is copied from the fill value, or from what the result holds by then.
class PadKernel {
 public:
  explicit PadKernel(ir::PadMode mode) : mode_(mode) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    size_ = size_of(x.dtype);
    assign_dense_strides(strides_, call.results[0].shape);
    middle_.plan(size_, x.shape, x.strides, strides_, call.threads);
    middle_offset_ =
        std::inner_product(strides_.begin(), strides_.end(), call.scalars.begin(), int64_t{0});
    slab_count_ = 0;
    box_.assign(x.shape.begin(), x.shape.end());
    corner_ = middle_offset_;
    for (int axis = x.rank(); axis-- > 0;) {
      const int64_t before = call.scalars[axis];
      const int64_t full = call.results[0].shape[axis];
      grow(call, axis, -1, before);
      grow(call, axis, 1, full - before - x.shape[axis]);
      box_[axis] = full;
      corner_ -= before * strides_[axis];
    }
  }

  void run(Call& call) const {
    std::byte* out = call.results[0].data;
    middle_.run(call.operands[0].data, out + middle_offset_ * size_, *call.threads);
    const std::byte* source = mode_ == ir::PadMode::constant ? call.operands[1].data : out;
    for (const Slab& slab : std::span(slabs_).first(slab_count_)) {
      slab.copy.run(source + slab.from * size_, out + slab.to * size_, *call.threads);
    }
  }

 private:
  struct Slab {
    StridedCopy copy;
    int64_t from = 0;  // In elements.
    int64_t to = 0;
  };

  // Adds `amount` positions on one side of the box, working outwards from the far side's element.
  // Reflections and wraps double what there is each time, which keeps its period.
  void grow(const Call& call, int axis, int64_t direction, int64_t amount) {
    const int64_t extent = call.operands[0].shape[axis];
    const int64_t step = direction * strides_[axis];
    const int64_t origin = direction > 0 ? corner_ : corner_ - (extent - 1) * step;
    const bool repeats_edge = mode_ == ir::PadMode::edge || extent == 1;
    to_strides_ = strides_;
    to_strides_[axis] = step;
    for (int64_t done = extent; done < extent + amount; done += box_[axis]) {
      if (slab_count_ == slabs_.size()) slabs_.emplace_back();
      Slab& slab = slabs_[slab_count_++];
      box_[axis] = extent + amount - done;
      from_strides_ = to_strides_;
      if (mode_ == ir::PadMode::constant) {
        slab.from = 0;
        std::ranges::fill(from_strides_, 0);
      } else if (repeats_edge) {
        slab.from = origin + (done - 1) * step;
        from_strides_[axis] = 0;
      } else if (mode_ == ir::PadMode::reflect) {
        slab.from = origin + (done - 2) * step;
        from_strides_[axis] = -step;
        box_[axis] = std::min(box_[axis], done - 1);
      } else {
        slab.from = origin;
        box_[axis] = std::min(box_[axis], done);
      }
      slab.to = origin + done * step;
      plan_forwards(slab, axis, call.threads);
    }
  }

  // Copies are fastest when they write towards higher addresses.
  void plan_forwards(Slab& slab, int axis, const ThreadPool* threads) {
    if (to_strides_[axis] < 0) {
      slab.from += (box_[axis] - 1) * from_strides_[axis];
      slab.to += (box_[axis] - 1) * to_strides_[axis];
      from_strides_[axis] = -from_strides_[axis];
    }
    slab.copy.plan(size_, box_, from_strides_, strides_, threads);
  }

  ir::PadMode mode_;
  int64_t size_ = 0;
  StridedCopy middle_;
  int64_t middle_offset_ = 0;
  std::vector<Slab> slabs_;  // Those past slab_count_ are kept for their memory.
  size_t slab_count_ = 0;

  // Used only while preparing.
  Dims strides_, from_strides_, to_strides_;
  Dims box_;
  int64_t corner_ = 0;
};

}  // namespace

Kernel copy_kernel(DType /*dtype*/) { return make_kernel("copy", CopyKernel{}); }

Kernel tuned_kernel(const ir::Concat& op, const ir::Node& /*node*/) {
  return make_kernel("concat", ConcatKernel{op.axis});
}

Kernel tuned_kernel(const ir::Pad& op, const ir::Node& /*node*/) {
  return make_kernel("pad", PadKernel(op.mode), {}, op.before);
}

}  // namespace ringlet::cpu
