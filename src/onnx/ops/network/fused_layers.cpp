// The layers that ONNX Runtime's tools fuse. They come apart here, and the passes fuse them anew.
#include "onnx/ops/network/convolution.hpp"
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Activations ------------------------------------------------------------------------------------

Expr with_optional_bias(const Op& op, const Expr& x, size_t input) {
  if (!op.has_input(input)) return x;
  return x + require_shape(widen(op.input(input)), {x.extent(-1)}, "the bias");
}

Expr biased_gelu(const Op& op, std::string approximation) {
  const Expr x = real_input(op, 0);
  const Attribute form{.name = "approximate",
                       .kind = Attribute::Kind::string,
                       .strings = {std::move(approximation)}};
  return cast(call_operator(op, "Gelu", {with_optional_bias(op, widen(x), 1)}, {form})[0],
              x.dtype());
}

Expr exact_gelu(Op& op) { return biased_gelu(op, "none"); }
Expr fast_gelu(Op& op) { return biased_gelu(op, "tanh"); }

Expr quick_gelu(Op& op) {
  const Expr x = widen(real_input(op, 0));
  return cast(x * sigmoid(x * op.real("alpha", 1.702F)), op.input(0).dtype());
}

Expr gated_add(Op& op) {
  if (op.has_input(3)) fail(ErrorKind::unsupported, "gate_weight is not supported");
  const Expr x = real_input(op, 0);
  require_min_rank(x, 1, "X");
  const Shape rows = joined(extents_between(x, 0, x.rank() - 1), {1});
  return x +
         require_shape(op.input(1), x.shape(), "Y") * require_shape(op.input(2), rows, "the gate");
}

Attribute real_attribute(std::string name, double value) {
  return {
      .name = std::move(name), .kind = Attribute::Kind::real, .reals = {static_cast<float>(value)}};
}

// Applies the operator that the `activation` attribute names.
Expr fused_activation(const Op& op, const Expr& x, std::vector<Attribute> attributes) {
  if (op.choice("activation", {"", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu",
                               "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}) ==
      0) {
    return x;
  }
  return call_operator(op, op.string("activation"), {x}, std::move(attributes))[0];
}

// Products ---------------------------------------------------------------------------------------

Expr fused_conv(Op& op) {
  Expr y = convolve(op, op.input(0), op.input(1), op.optional_input(2));
  if (op.has_input(3)) y = y + require_shape(op.input(3), y.shape(), "Z");
  const std::vector<double> parameters = op.reals("activation_params", std::vector<double>());
  const std::string activation = op.string("activation", "");
  if (activation == "Clip") {
    if (parameters.size() != 2) fail(ErrorKind::invalid_model, "Clip needs two activation_params");
    return clamp(y, parameters[0], parameters[1]);
  }
  std::vector<Attribute> attributes;
  if (!parameters.empty()) attributes.push_back(real_attribute("alpha", parameters[0]));
  if (parameters.size() > 1) attributes.push_back(real_attribute("beta", parameters[1]));
  if (activation == "HardSwish") attributes.clear();  // They restate its definition.
  return fused_activation(op, y, std::move(attributes));
}

Expr fused_gemm(Op& op) {
  std::vector<Attribute> attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    const std::string given = "activation_" + name;
    if (op.has(given)) attributes.push_back(real_attribute(name, op.real(given)));
  }
  return fused_activation(op, find_operator("", "Gemm")->definition.one(op), std::move(attributes));
}

Expr fused_mat_mul(Op& op) {
  const auto operand = [&](size_t input, std::string_view batch_flag, std::string_view flag) {
    Expr x = real_input(op, input);
    if (op.flag(batch_flag)) x = move_axis(x, 0, -2);
    return op.flag(flag) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Expr y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? y : y * alpha;
}

// Normalisations ---------------------------------------------------------------------------------

double fused_epsilon(const Op& op) { return op.real("epsilon", 1e-12F); }

Expr normalise_last_axis(const Op& op, const Expr& x, const Expr& scale, const Expr& bias,
                         bool centre) {
  const Shape row{x.extent(-1)};
  const Expr shift =
      bias ? require_shape(widen(bias), row, "beta") : full(op.builder(), x.dtype(), row, -0.0);
  return make(ir::LayerNorm{fused_epsilon(op), centre},
              {x, require_shape(widen(scale), row, "gamma"), shift});
}

// `x`, with the last extent of a vector that applies to it, which is usually a constant.
Expr as_wide_as(const Expr& x, const Expr& vector) {
  require_min_rank(x, 1, "the input");
  return require_shape(x, joined(extents_between(x, 0, x.rank() - 1), {vector.extent(0)}),
                       "the input");
}

Exprs skip_and_normalise(const Op& op, bool centre) {
  const Expr x = as_wide_as(real_input(op, 0), op.input(2));
  const Expr total = with_optional_bias(op, widen(x), centre ? 4 : 3) +
                     broadcast_to(widen(as_wide_as(op.input(1), op.input(2))), x.shape());
  const Expr y =
      normalise_last_axis(op, total, op.input(2), centre ? op.optional_input(3) : Expr(), centre);
  Exprs results{cast(y, x.dtype()), {}, {}, cast(total, x.dtype())};
  if (op.wants_output(1) || op.wants_output(2)) {
    const Expr average =
        centre ? mean(total, {-1})
               : broadcast_to(zero_like(total), joined(extents_between(x, 0, x.rank() - 1), {1}));
    const Expr variance = mean((total - average) * (total - average), {-1});
    results[1] = cast(average, DType::f32);
    results[2] = cast(1 / sqrt(variance + fused_epsilon(op)), DType::f32);
  }
  return results;
}

Exprs skip_layer_normalization(Op& op) { return skip_and_normalise(op, true); }
Exprs skip_simplified_layer_normalization(Op& op) { return skip_and_normalise(op, false); }

Exprs simplified_layer_normalization(Op& op) {
  const Expr y = find_operator("", "RMSNormalization")->definition.one(op);
  if (!op.wants_output(1)) return {y};
  const Expr x = widen(op.input(0));
  const Expr square = mean(x * x, axes_between(x.axis(op.integer("axis", -1)), x.rank()));
  return {y,
          cast(1 / sqrt(square + op.real("epsilon", 1e-5F)), op.dtype("stash_type", DType::f32))};
}

// Each run of as many features as the scale has is normalised apart.
Expr gated_rms_norm(Op& op) {
  const Expr x = widen(real_input(op, 0));
  const Expr scale = widen(ranked_input(op, 1, 1, "the scale"));
  const Expr gate = widen(require_shape(op.input(2), x.shape(), "the gate"));
  const Extent runs = equal_part(op.builder(), x.extent(-1), scale.size(), "the hidden size");
  const Shape split = joined(extents_between(x, 0, x.rank() - 1), {runs, scale.size()});
  const Expr y =
      make(ir::LayerNorm{op.real("epsilon", 1e-5F), false},
           {reshape(x, split), scale, full(op.builder(), x.dtype(), scale.shape(), -0.0)});
  const bool is_silu = op.choice("activation", {"silu", "swish", "sigmoid"}) < 2;
  return cast(reshape(y, x.shape()) * (is_silu ? gate * sigmoid(gate) : sigmoid(gate)),
              op.input(0).dtype());
}

// In the quantised form, inputs 2 to 6 have their scales from 8 on, and zero points from 13 on.
template <bool is_quantised>
Exprs embed_layer_normalization(Op& op) {
  op.ignore("mask_index_type");
  const auto real = [&](size_t input, const Expr& x) {
    if (!is_quantised) return widen(x);
    const Exprs operands{x, as_scalar(op.input(input + 6)), as_scalar(op.input(input + 11))};
    return call_operator(op, "DequantizeLinear", operands)[0];
  };
  const Expr words = ranked_input(op, 0, 2, "input_ids");
  const Shape shape = joined(words.shape(), {op.input(5).extent(0)});
  const auto embed = [&](size_t table, const Expr& ids) {
    require_all(ids >= 0, "an id is negative");
    const Expr rows = as_wide_as(ranked_input(op, table, 2, "an embedding"), op.input(5));
    return broadcast_to(real(table, gather(rows, 0, {ids})), shape);
  };
  const bool has_positions = !is_quantised && op.has_input(8);
  Expr total =
      embed(2, words) + embed(3, has_positions ? op.input(8) : iota(op.builder(), shape[1]));
  if (op.has_input(1)) total = total + embed(4, op.input(1));
  const Expr mask = op.has_input(7) ? require_shape(op.input(7), words.shape(), "the mask")
                                    : full(op.builder(), DType::i32, words.shape(), 0);
  const Expr lengths = squeeze(sum(cast(equal(mask, 1), DType::i32), {1}), {1});
  const DType dtype = op.input(is_quantised ? 8 : 2).dtype();
  const Expr y = normalise_last_axis(op, total, real(5, op.input(5)), real(6, op.input(6)), true);
  return {cast(y, dtype), lengths, cast(total, dtype)};
}

}  // namespace

std::span<const Operator> fused_layer_operators() {
  static constexpr Operator table[] = {
      {"BiasGelu", 1, exact_gelu, "com.microsoft"},
      {"EmbedLayerNormalization", 1, embed_layer_normalization<false>, "com.microsoft"},
      {"FastGelu", 1, fast_gelu, "com.microsoft"},
      {"FusedConv", 1, fused_conv, "com.microsoft"},
      {"FusedGemm", 1, fused_gemm, "com.microsoft"},
      {"FusedMatMul", 1, fused_mat_mul, "com.microsoft"},
      {"GatedAdd", 1, gated_add, "com.microsoft"},
      {"GatedRMSNorm", 1, gated_rms_norm, "com.microsoft"},
      {"Gelu", 1, exact_gelu, "com.microsoft"},
      {"QEmbedLayerNormalization", 1, embed_layer_normalization<true>, "com.microsoft"},
      {"QuickGelu", 1, quick_gelu, "com.microsoft"},
      {"SimplifiedLayerNormalization", 1, simplified_layer_normalization},
      {"SimplifiedLayerNormalization", 1, simplified_layer_normalization, "com.microsoft"},
      {"SkipLayerNormalization", 1, skip_layer_normalization, "com.microsoft"},
      {"SkipSimplifiedLayerNormalization", 1, skip_simplified_layer_normalization, "com.microsoft"},
      {"TransposeMatMul", 1, fused_mat_mul, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
