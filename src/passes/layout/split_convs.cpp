// Does a pointwise convolution of upsampled pixels before they are repeated, even where they are
// only some of its channels, as in a feature pyramid.
//
//   %up = gather %coarse, %rows, %columns         %a = conv %coarse, %w[..., :c]
//   %all = concat %up, %fine               =>     %up = gather %a, %rows, %columns
//   %y = conv %all, %w                            %y = map %up + conv(%fine, %w[..., c:])
#include <algorithm>

#include "ir/builder/expr.hpp"
#include "passes/layout/axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Stands for an unknown extent of an image.
constexpr int64_t typical_side = 512;

Extents spatial_extents(const Value* x) { return {x->shape().begin() + 1, x->shape().end() - 1}; }

bool is_pointwise_conv_of(const Use& use) {
  const Node& node = *use.node;
  const Conv* conv = node.as<Conv>();
  if (conv == nullptr || use.operand != 0 || conv->groups != 1 || !conv->epilogue.empty()) {
    return false;
  }
  const Value* weights = node.operand(1);
  const Window& window = conv->window;
  return weights->dtype() == DType::f32 && constant_of(weights) != nullptr &&
         product(spatial_extents(weights)) == 1 &&
         window.output == spatial_extents(node.operand(0)) &&
         std::ranges::all_of(window.strides, [](int64_t stride) { return stride == 1; }) &&
         std::ranges::all_of(window.before, [](const Extent& pad) { return pad == 0; });
}

bool picks_pixels(const Value* value) {
  const Gather* gather = value->made_by<Gather>();
  if (gather == nullptr) return false;
  const Values& operands = value->producer()->operands();
  return operands.size() == 2 && operands[1]->rank() == 1 && gather->axis < value->rank() - 1;
}

bool is_upsampled(const Value* value) {
  const Value* source = value;
  while (picks_pixels(source)) source = source->producer()->operand(0);
  return source != value && typical_size(value->shape(), typical_side) >=
                                2 * typical_size(source->shape(), typical_side);
}

Expr convolve_before_gathers(Conv op, const Expr& x, const Expr& weights) {
  Builder& builder = x.builder();
  if (!picks_pixels(x.value())) {
    op.window.output = spatial_extents(x.value());
    return make(std::move(op), {x, weights});
  }
  const Node& gather = *x.value()->producer();
  const Expr coarse = convolve_before_gathers(std::move(op), {builder, gather.operand(0)}, weights);
  Node& fine = builder.insert(gather.op, {coarse.value(), gather.operand(1)});
  fine.origins = gather.origins;
  return {builder, fine.result()};
}

void split_conv(Node& node, const Values& parts) {
  Builder builder = builder_before(node);
  const Expr weights(builder, node.operand(1));
  Expr total;
  Extent first = 0;
  for (Value* part : parts) {
    const Extent& channels = part->shape().back();
    const Expr x(builder, part);
    const Expr own = slice(weights, -1, std::exchange(first, first + channels), channels);
    const Expr term = is_upsampled(part) ? convolve_before_gathers(*node.as<Conv>(), x, own)
                                         : make(node.op, {x, own});
    total = total ? total + term : term;
  }
  replace_node(node, builder.add(Reshape{node.result()->shape()}, {total.value()}));
}

}  // namespace

void split_convs(Function& function) {
  walk(function, [](Node& node) {
    if (!node.is<Conv>()) return;
    Value* x = node.operand(0);
    const Concat* concat = x->made_by<Concat>();
    const bool joins_channels = concat != nullptr && concat->axis == x->rank() - 1;
    const Values parts = joins_channels ? x->producer()->operands() : Values{x};
    // Each part costs a pass over the result, which a few can repay by having no concat.
    constexpr size_t max_parts = 3;
    const auto has_channels = [](const Value* part) { return part->shape().back().is_constant(); };
    if (parts.size() > max_parts || std::ranges::none_of(parts, is_upsampled)) return;
    if (!std::ranges::all_of(parts, has_channels)) return;
    if (std::ranges::all_of(x->uses(), is_pointwise_conv_of)) split_conv(node, parts);
  });
}

}  // namespace ringlet::passes
