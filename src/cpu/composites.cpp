// Kernels for the composites that the CPU claims: softmax, layer_norm and resample, on f32.
#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"
#include "cpu/loop_nest.hpp"
#include "cpu/simd/reductions.hpp"

namespace ringlet::cpu {
namespace {

struct SoftmaxKernel {
  ir::Softmax op;
  const ReductionRoutines* routines;
  AroundAxis shape;

  void prepare(const Call& call) { shape = AroundAxis(call.operands[0].shape, op.axis); }

  void run(Call& call) const {
    const int64_t length = shape.extent;
    for_ranges(*call.threads, shape.outer, 4 * length + 100, [&](int64_t begin, int64_t end) {
      routines->softmax(call.operands[0].as<float>() + begin * length, end - begin, length, op.log,
                        call.results[0].as<float>() + begin * length);
    });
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

struct ResampleKernel {
  int64_t axis;
  const ReductionRoutines* routines;
  AroundAxis from;
  int64_t count = 0;  // The result's extent along the axis.
  int64_t taps = 0;

  void prepare(const Call& call) {
    from = AroundAxis(call.operands[0].shape, axis);
    count = call.operands[1].shape[0];
    taps = call.operands[1].shape[1];
  }

  void run(Call& call) const {
    const int64_t work = taps * (from.inner + 8);
    for_ranges(*call.threads, from.outer * count, work, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end;) {
        const int64_t first = row % count;
        const int64_t rows = std::min(count - first, end - row);
        const float* x = call.operands[0].as<float>() + row / count * from.extent * from.inner;
        blend(x, call.operands[1].as<int64_t>() + first * taps,
              call.operands[2].as<float>() + first * taps, rows,
              call.results[0].as<float>() + row * from.inner);
        row += rows;
      }
    });
  }

  void blend(const float* x, const int64_t* positions, const float* weights, int64_t rows,
             float* out) const {
    const int64_t width = from.inner;
    if (width == 3) return blend_pixels<3>(x, positions, weights, rows, out);
    if (width == 4) return blend_pixels<4>(x, positions, weights, rows, out);
    for (; rows > 0; --rows, positions += taps, weights += taps, out += width) {
      if (width >= 8) {
        routines->blend_rows(x, DimsView(positions, taps), weights, width, out);
        continue;
      }
      for (int64_t i = 0; i < width; ++i) {
        float total = 0;
        for (int64_t tap = 0; tap < taps; ++tap)
          total += weights[tap] * x[positions[tap] * width + i];
        out[i] = total;
      }
    }
  }

  // An image's few channels stay in registers.
  template <int Width>
  void blend_pixels(const float* x, const int64_t* positions, const float* weights, int64_t rows,
                    float* out) const {
    for (; rows > 0; --rows, positions += taps, weights += taps, out += Width) {
      std::array<float, Width> totals{};
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* pixel = x + positions[tap] * Width;
#pragma GCC unroll 4
        for (int i = 0; i < Width; ++i) totals[i] += weights[tap] * pixel[i];
      }
#pragma GCC unroll 4
      for (int i = 0; i < Width; ++i) out[i] = totals[i];
    }
  }
};

bool is_f32(const ir::Value* value) { return value->dtype() == DType::f32; }

}  // namespace

// Along any other axis, the expansion's reductions and maps are already vectorised.
std::optional<Kernel> tuned_kernel(const ir::Softmax& op, const ir::Node& node) {
  const auto inner = std::span(node.operand(0)->shape()).subspan(op.axis + 1);
  if (!is_f32(node.operand(0)) || product(inner) != 1) return {};
  return in_place(make_kernel("softmax", SoftmaxKernel{op, &reduction_routines()}, {Needs::dense}));
}

std::optional<Kernel> tuned_kernel(const ir::LayerNorm& op, const ir::Node& node) {
  if (!std::ranges::all_of(node.operands(), is_f32)) return {};
  return in_place(make_kernel("layer_norm", LayerNormKernel{op, &reduction_routines()},
                              {Needs::dense, Needs::dense, Needs::dense}));
}

std::optional<Kernel> tuned_kernel(const ir::Resample& op, const ir::Node& node) {
  if (!is_f32(node.operand(0)) || !is_f32(node.operand(2))) return {};
  return make_kernel("resample", ResampleKernel{op.axis, &reduction_routines()},
                     {Needs::dense, Needs::dense, Needs::dense});
}

}  // namespace ringlet::cpu
