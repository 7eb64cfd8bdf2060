// Adds zeros to an 8-bit convolution's filters, so that each tap is whole words and each group's
// outputs fill a vector. Narrow groups merge, and an image of a few channels gets more.
//
//   %y = conv %x, i8[64, 3, 3, 4]  groups 16    =>    %y = conv %x, i8[64, 3, 3, 16]  groups 4
//
//   %y = conv %x, i8[64, 7, 7, 3]               =>    %p = pad %x  after [0, 0, 0, 1]
//                                                     %y = conv %p, i8[64, 7, 7, 4]
#include "cpu/conv/integer_conv.hpp"
#include "cpu/gemm/formats/formats.hpp"
#include "cpu/gemm/formats/int8_kernels.hpp"
#include "ir/builder/expr.hpp"
#include "passes/layout/axes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::cpu {
namespace {

// How many groups to merge into each: the fewest that fill a vector, of those that divide evenly.
int64_t groups_to_merge(int64_t groups, int64_t outputs) {
  const int64_t lanes = int8_kernels(false).lanes;
  int64_t best = 1;
  for (int64_t count = 2; count <= 2 * lanes && best * outputs < lanes; ++count) {
    if (groups % count == 0) best = count;
  }
  return best;
}

// Filters of `depth` channels. Each reads the part of them that was its own among `merged` groups.
Tensor spread_filters(const Tensor& filters, int64_t outputs, int64_t merged, int64_t depth) {
  const Tensor from = filters.dense();
  Dims shape = from.shape;
  const int64_t own = std::exchange(shape.back(), depth);
  Tensor spread = Tensor::zeros(from.dtype, shape);
  const int64_t taps = from.size() / own / shape[0];
  for (int64_t row = 0; row < shape[0] * taps; ++row) {
    const int64_t place = row / taps / outputs % merged;
    std::copy_n(from.data + row * own, own, spread.data + row * depth + place * own);
  }
  return spread;
}

// It pads before any transpose, which then moves whole words. A pad that is there does both jobs.
ir::Value* with_more_channels(ir::Builder& builder, ir::Value* image, int64_t more) {
  Dims order = passes::identity_permutation(image->rank());
  if (const auto* transpose = image->made_by<ir::Transpose>()) {
    order = transpose->permutation;
    image = image->producer()->operand(0);
  }
  ir::Pad pad{ir::Extents(image->rank()), ir::Extents(image->rank())};
  ir::Values operands{image, scalar(builder, image->dtype(), 0).value()};
  if (const auto* there = image->made_by<ir::Pad>();
      there && there->mode == ir::PadMode::constant) {
    pad = *there;
    operands = image->producer()->operands();
  }
  pad.after[order.back()] = pad.after[order.back()] + more;
  return builder.add(ir::Transpose{order}, {builder.add(pad, operands)});
}

void fit_integer_conv(ir::Node& node, ir::Conv& conv, const Tensor& filters) {
  const int64_t outputs = filters.shape[0] / conv.groups;
  const int64_t own = filters.shape.back();
  if (conv.groups > 1 && own == 1 && outputs == 1) return;  // Depthwise ones have their own kernel.
  const int64_t merged = groups_to_merge(conv.groups, outputs);
  const int64_t depth = conv.groups == 1 ? round_up(own, word_bytes) : own * merged;
  // The rows of a lone tap are padded as they are prepared.
  if (depth == own || (conv.groups == 1 && filters.size() == outputs * own)) return;

  ir::Builder builder = passes::builder_before(node);
  ir::Values operands = node.operands();
  if (conv.groups == 1) operands[0] = with_more_channels(builder, operands[0], depth - own);
  operands[1] = builder.add(ir::Const{spread_filters(filters, outputs, merged, depth)});
  conv.groups /= merged;
  passes::replace_operands(node, std::move(operands));
}

}  // namespace

void fit_integer_convs(ir::Function& function) {
  ir::walk(function, [](ir::Node& node) {
    auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || !is_int8_gemm(node)) return;
    const Tensor* filters = constant_of(node.operand(1));
    if (filters != nullptr && filters->size() > 0) fit_integer_conv(node, *conv, *filters);
  });
}

}  // namespace ringlet::cpu
