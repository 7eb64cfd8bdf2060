// Where a transposed convolution has too few outputs to fill its vectors, takes each run of
// `stride` results along a line for one wider pixel, as a sub-pixel convolution does.
//
//   %y = conv_transpose %x, %w[c, 1024, 1]        %p = conv_transpose %x, %v[c, 4, 256]
//          strides=[256]                    =>           strides=[1]  : [n, u, 256]
//                                                 %y = slice (reshape %p : [n, 256 * u, 1])
#include "cpu/conv/rewrites.hpp"
#include "cpu/gemm/arithmetic.hpp"
#include "ir/builder/expr.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

constexpr int64_t widest_vector = 16;

// The crop takes a pass over the result, which a saving of a quarter repays.
bool fills_vectors_better(int64_t outputs, int64_t stride) {
  return stride * outputs > widest_vector / 4 && 4 * round_up(stride * outputs, widest_vector) <=
                                                     3 * stride * round_up(outputs, widest_vector);
}

// The weights of some phases, each of which has so many taps.
Tensor weights_of_phases(Tensor weights, int64_t stride, Interval phases, int64_t taps) {
  const int64_t axis = weights.rank() - 2;
  const int64_t tap_step = weights.strides[axis];
  Dims shape = weights.shape;
  shape[axis] = taps;
  shape.back() *= phases.size();
  weights.data += phases.begin * tap_step * float_bytes;
  weights.shape[axis] = phases.size();
  weights.shape.insert(weights.shape.begin() + axis, taps);
  weights.strides.insert(weights.strides.begin() + axis, stride * tap_step);
  return weights.reshaped(shape);
}

void merge_last_axis(ir::Node& node, const Tensor& weights) {
  ir::ConvTranspose op = *node.as<ir::ConvTranspose>();
  const int64_t stride = std::exchange(op.window.strides.back(), 1);
  const ir::Extent before = std::exchange(op.window.before.back(), 0);
  const ir::Extent results = op.window.output.back();
  op.window.output.back() = ceil_div(results + before, stride);

  // The first phases may have one tap more. A tap of zero would not do, as it would spread a NaN.
  ir::Builder builder = passes::builder_before(node);
  const int64_t taps = weights.shape[weights.rank() - 2];
  ir::Exprs parts;
  for (const Interval phases : {Interval{0, taps % stride}, Interval{taps % stride, stride}}) {
    if (phases.size() == 0) continue;
    const Tensor own =
        weights_of_phases(weights, stride, phases, divide_up(taps - phases.begin, stride));
    parts.push_back(make(op, {{builder, node.operand(0)}, constant(builder, own)}));
  }
  ir::Shape shape = node.result()->shape();
  shape[shape.size() - 2] = op.window.output.back() * stride;
  const ir::Expr lines = reshape(parts.size() == 1 ? parts[0] : concat(parts, -1), shape);
  passes::replace_node(node, slice(lines, -2, before, results).value());
}

}  // namespace

void merge_phases(ir::Function& function) {
  ir::walk(function, [](ir::Node& node) {
    const auto* op = node.as<ir::ConvTranspose>();
    if (op == nullptr || op->groups != 1 || !op->epilogue.empty()) return;
    const ir::Window& window = op->window;
    const Tensor* weights = constant_of(node.operand(1));
    if (weights == nullptr || weights->dtype != DType::f32 || window.strides.empty()) return;
    const int64_t stride = window.strides.back();
    const int64_t taps = weights->shape[weights->rank() - 2];
    const ir::Range before = window.before.back().range();
    if (window.dilations.back() == 1 && taps >= stride && before.low >= 0 && before.high <= taps &&
        fills_vectors_better(weights->shape.back(), stride)) {
      merge_last_axis(node, *weights);
    }
  });
}

}  // namespace ringlet::cpu
