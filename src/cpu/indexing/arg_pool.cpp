// The arg_pool kernel, for f32. Each number and its position become one integer key, so the answer
// is a maximum of keys, which can be taken one axis at a time.
#include <algorithm>
#include <limits>

#include "cpu/indexing/index_routines.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"

namespace ringlet::cpu {
namespace {

// The least n, not below zero, for which n * step is at least `distance`.
int64_t steps_to_cover(int64_t distance, int64_t step) {
  return distance <= 0 ? 0 : (distance + step - 1) / step;
}

class ArgPoolKernel {
 public:
  explicit ArgPoolKernel(const ir::ArgPool& op) {
    for (size_t axis = 0; axis < op.kernel.size(); ++axis) {
      axes_.push_back({op.kernel[axis], op.window.strides[axis], op.window.dilations[axis]});
    }
  }

  // The scalars are the padding before each axis.
  void prepare(const Call& call) {
    shape_.assign(call.operands[0].shape.begin() + 1, call.operands[0].shape.end());
    plane_ = most_keys_ = element_count(shape_);
    for (int64_t i = 0; i < std::ssize(axes_); ++i) {
      axes_[i].before = call.scalars[i];
      axes_[i].from = AroundAxis(shape_, i);
      axes_[i].windows = shape_[i] = call.results[0].shape[1 + i];
      most_keys_ = std::max(most_keys_, element_count(shape_));
    }
    key_bytes_ = byte_count(DType::i64, std::array<int64_t, 2>{2, most_keys_});
  }

  void run(Call& call) const {
    const int64_t planes = call.results[0].shape[0];
    const int64_t windows = element_count(shape_);
    const int64_t tasks = std::min(planes, task_count(*call.threads, planes * most_keys_ * 8));
    call.threads->run(tasks, [&](int64_t task, int worker) {
      auto* keys = reinterpret_cast<int64_t*>(worker_scratch(call, worker, key_bytes_));
      int64_t* pooled = keys + most_keys_;
      for (int64_t i = planes * task / tasks; i < planes * (task + 1) / tasks; ++i) {
        routines_->rank(call.operands[0].as<float>() + i * plane_, plane_, keys);
        for (const Axis& axis : axes_) {
          pool(axis, keys, pooled);
          std::swap(keys, pooled);
        }
        std::transform(keys, keys + windows, call.results[0].as<int64_t>() + i * windows,
                       [](int64_t key) { return ~key & position_bits; });
      }
    });
  }

 private:
  static constexpr int64_t position_bits = 0xffffffff;

  struct Axis {
    int64_t taps, stride, dilation;
    int64_t before = 0;
    int64_t windows = 0;
    AroundAxis from;
  };

  void pool(const Axis& axis, const int64_t* keys, int64_t* out) const {
    const auto [outer, extent, inner] = axis.from;
    const int64_t padding_key = std::numeric_limits<int64_t>::min() | (~plane_ & position_bits);
    const int64_t travel = (axis.windows - 1) * axis.stride;
    const int64_t first_tap = steps_to_cover(axis.before - travel, axis.dilation);
    const int64_t end_tap =
        std::min(axis.taps, steps_to_cover(axis.before + extent, axis.dilation));
    std::fill_n(out, outer * axis.windows * inner, padding_key);
    for (int64_t tap = first_tap; tap < end_tap; ++tap) {
      const int64_t shift = tap * axis.dilation - axis.before;
      const int64_t first = steps_to_cover(-shift, axis.stride);
      const int64_t count =
          std::min(axis.windows, steps_to_cover(extent - shift, axis.stride)) - first;
      if (count <= 0) continue;
      const int64_t* from = keys + (first * axis.stride + shift) * inner;
      int64_t* to = out + first * inner;
      const int64_t rows = axis.stride == 1 ? 1 : count;
      const int64_t width = count / rows * inner;
      for (int64_t i = 0; i < outer; ++i) {
        routines_->keep_larger(from + i * extent * inner, axis.stride * inner, rows, width,
                               to + i * axis.windows * inner);
      }
    }
  }

  const IndexRoutines* routines_ = &index_routines();
  std::vector<Axis> axes_;
  Dims shape_;  // Of a plane of the result.
  int64_t plane_ = 0;
  int64_t most_keys_ = 0;
  int64_t key_bytes_ = 0;
};

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::ArgPool& op, const ir::Node& node) {
  if (node.operand(0)->dtype() != DType::f32) return {};
  return make_kernel("arg_pool", ArgPoolKernel(op), {Needs::dense}, op.window.before);
}

}  // namespace ringlet::cpu
