// Kernels for the composites that the CPU claims: softmax and layer_norm, on f32.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reductions.hpp"

namespace ringlet::cpu {
namespace {

// A line that is a column, or too short to fill vectors, takes one lane of a block in scratch.
struct SoftmaxKernel {
  static constexpr int64_t longest_in_lanes = 32;
  static constexpr int64_t block_floats = 4096;
  static constexpr int64_t line_floats = 16;  // Of a cache line.

  ir::Softmax op;
  const ReductionRoutines* routines;
  AroundAxis shape;

  void prepare(const Call& call) { shape = AroundAxis(call.operands[0].shape, op.axis); }

  void run(Call& call) const {
    const int64_t length = shape.extent;
    if (shape.inner > 1 || (length <= longest_in_lanes && shape.outer >= line_floats)) {
      return run_in_lanes(call);
    }
    for_ranges(*call.threads, shape.outer, 4 * length + 100, [&](int64_t begin, int64_t end) {
      routines->softmax(call.operands[0].as<float>() + begin * length, end - begin, length, op.log,
                        call.results[0].as<float>() + begin * length);
    });
  }

  void run_in_lanes(Call& call) const {
    const int64_t lines = shape.lines();
    const int64_t side_by_side = shape.inner > 1 ? shape.inner : lines;
    const int64_t width =
        std::max<int64_t>(block_floats / shape.extent / line_floats, 1) * line_floats;
    const int64_t room = width * shape.extent;
    const int64_t groups = (lines + line_floats - 1) / line_floats;
    const int64_t tasks = std::min(groups, task_count(*call.threads, lines * shape.extent * 4));
    const int64_t workers = tasks == 1 ? 1 : call.threads->size();
    auto* scratch = reinterpret_cast<float*>(call.scratch(workers * room * 4));
    call.threads->run(tasks, [&](int64_t task, int worker) {
      const int64_t end = std::min(groups * (task + 1) / tasks * line_floats, lines);
      for (int64_t line = groups * task / tasks * line_floats, count = 0; line < end;
           line += count) {
        count = std::min({width, end - line, side_by_side - line % side_by_side});
        run_block(call, shape.start_of(line) * 4, count, scratch + worker * room);
      }
    });
  }

  void run_block(const Call& call, int64_t offset, int64_t lines, float* block) const {
    const int64_t width = (lines + line_floats - 1) / line_floats * line_floats;
    const int64_t gap = shape.inner > 1 ? 1 : shape.extent;
    auto* bytes = reinterpret_cast<std::byte*>(block);
    if (lines < width) std::fill_n(block, width * shape.extent, 0.0F);
    copy_matrix(4, shape.extent, lines, {call.operands[0].data + offset, shape.inner, gap}, bytes,
                width);
    routines->softmax_columns(block, shape.extent, width, op.log);
    copy_matrix(4, shape.extent, lines, {bytes, width, 1}, call.results[0].data + offset,
                shape.inner, gap);
  }
};

struct LayerNormKernel {
  ir::LayerNorm op;
  const ReductionRoutines* routines;
  AroundAxis shape;

  void prepare(const Call& call) {
    shape = AroundAxis(call.operands[0].shape, call.operands[0].rank() - 1);
  }

  void run(Call& call) const {
    const int64_t length = shape.extent;
    const Normalisation how{call.operands[1].as<float>(), call.operands[2].as<float>(),
                            static_cast<float>(op.epsilon), op.centre};
    for_ranges(*call.threads, shape.outer, 2 * length + 100, [&](int64_t begin, int64_t end) {
      routines->layer_norm(call.operands[0].as<float>() + begin * length, end - begin, length, how,
                           call.results[0].as<float>() + begin * length);
    });
  }
};

bool is_f32(const ir::Value* value) { return value->dtype() == DType::f32; }

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Softmax& op, const ir::Node& node) {
  if (!is_f32(node.operand(0))) return {};
  return in_place(make_kernel("softmax", SoftmaxKernel{op, &reduction_routines()}, {Needs::dense}));
}

std::optional<Kernel> tuned_kernel(const ir::LayerNorm& op, const ir::Node& node) {
  if (!std::ranges::all_of(node.operands(), is_f32)) return {};
  return in_place(make_kernel("layer_norm", LayerNormKernel{op, &reduction_routines()},
                              {Needs::dense, Needs::dense, Needs::dense}));
}

}  // namespace ringlet::cpu
