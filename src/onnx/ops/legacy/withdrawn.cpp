// Operators that the standard had as experiments and then withdrew or remade, and the copies that
// ONNX Runtime adds to the default domain.
#include "onnx/ops/families.hpp"
#include "onnx/ops/legacy/upgrade.hpp"
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Applies a function to input 0, in at least f32.
template <Expr (*function)(const Op& op, const Expr& x)>
Expr on_reals(Op& op) {
  const Expr x = real_input(op, 0);
  return cast(function(op, widen(x)), x.dtype());
}

Expr affine_function(const Op& op, const Expr& x) {
  return x * op.real("alpha", 1) + op.real("beta", 0);
}

Expr parametric_softplus(const Op& op, const Expr& x) {
  return softplus(x * op.real("beta")) * op.real("alpha");
}

Expr scale_operator(const Op& op, const Expr& x) { return x * op.real("scale", 1); }

Expr scaled_tanh(const Op& op, const Expr& x) {
  return tanh(x * op.real("beta")) * op.real("alpha");
}

Expr image_scaler(const Op& op, const Expr& x) {
  const Expr y = scale_operator(op, with_channels(x));
  const std::vector<double> bias = op.reals("bias", std::vector<double>());
  if (bias.empty()) return y;
  const Tensor biases = Tensor::of_reals(x.dtype(), {std::ssize(bias)}, bias);
  return y + per_channel(constant(op.builder(), biases), x, "the bias");
}

Expr standardised_channels(const Op& op, const Expr& x) {
  Dims axes = spatial_axes(with_channels(x));
  axes.push_back(0);
  if (op.flag("across_channels")) axes.push_back(1);
  const Expr centred = x - mean(x, axes);
  return op.flag("normalize_variance", true) ? centred / sqrt(mean(centred * centred, axes))
                                             : centred;
}

// The border is left, top, right and bottom. A scale, which is a height and a width, overrides the
// last two.
Expr crop_operator(Op& op) {
  Expr x = ranked_input(op, 0, 4, "the input");
  const Dims border = op.integers("border");
  const Dims size = op.integers("scale", Dims());
  if (border.size() != 4 || (!size.empty() && size.size() != 2)) {
    fail(ErrorKind::invalid_model, "the border must have 4 values, and the scale 2");
  }
  for (const int64_t amount : border) require_length(op.builder(), amount, "the border");
  for (const int64_t length : size) require_length(op.builder(), length, "the scale");
  for (const int64_t side : {0, 1}) {
    const int64_t start = border[1 - side];
    const Extent whole = x.extent(2 + side);
    const Extent kept = size.empty() ? whole - start - border[3 - side] : Extent(size[side]);
    op.builder().require(both(less_equal(0, kept), less_equal(start + kept, whole)),
                         "the crop does not fit the input ", op.input(0).shape());
    x = slice(x, 2 + side, start, kept);
  }
  return x;
}

Exprs dynamic_slice(Op& op) { return Upgrade(op).as("Slice", 10); }

Exprs experimental_form(Op& op) { return Upgrade(op).as_next_form(); }

Expr memory_copy(Op& op) { return op.any_input(0); }

}  // namespace

std::span<const Operator> withdrawn_operators() {
  static constexpr Operator table[] = {
      {"Affine", 1, on_reals<affine_function>},
      {"Crop", 1, crop_operator},
      {"DynamicSlice", 1, dynamic_slice},
      {"ImageScaler", 1, on_reals<image_scaler>},
      {"MeanVarianceNormalization", 1, on_reals<standardised_channels>},
      {"MemcpyFromHost", 1, memory_copy},
      {"MemcpyToHost", 1, memory_copy},
      {"ParametricSoftplus", 1, on_reals<parametric_softplus>},
      {"Scale", 1, on_reals<scale_operator>},
      {"ScaledTanh", 1, on_reals<scaled_tanh>},
      {"ThresholdedRelu", 1, experimental_form},
  };
  return table;
}

}  // namespace ringlet::onnx
