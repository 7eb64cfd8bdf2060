// Normalisations. Narrow floats are computed in f32, which is all that stash_type can ask for.
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

double epsilon_of(const Op& op) { return op.real("epsilon", 1e-5F); }

// The reduced axes stay, with extent 1.
struct Moments {
  Expr mean, centred, variance;
};

Moments moments_of(const Expr& x, const Dims& axes) {
  const Expr average = mean(x, axes);
  // Each difference has one user, so it fuses with that, and neither is written to memory.
  const Expr apart = average - x;
  return {average, x - average, mean(apart * apart, axes)};
}

bool is_training(const Op& op) {
  if (op.opset() >= 14) return op.flag("training_mode");
  if (op.opset() < 7) return !op.flag("is_test") && op.output_count() > 1;
  return op.output_count() > 1 && !op.node().outputs[1].empty();
}

Exprs batch_normalization(Op& op) {
  const DType dtype = op.input(0).dtype();
  const Expr wide = widen(real_input(op, 0));
  const Expr x = wide.rank() == 1 ? unsqueeze(wide, {1}) : with_channels(wide);
  const bool is_spatial = op.flag("spatial", true);
  const double momentum = op.real("momentum", 0.9F);
  const auto parameter = [&](size_t input, std::string_view what) {
    const Expr given = cast(op.input(input), x.dtype());
    if (is_spatial) return per_channel(given, x, what);
    return require_shape(given, extents_between(x, 1, x.rank()), what);
  };
  const auto normalise = [&](const Expr& average, const Expr& variance) {
    const Expr factor = parameter(1, "the scale") / sqrt(variance + epsilon_of(op));
    const Expr y = x * factor + (parameter(2, "the bias") - average * factor);
    return cast(reshape(y, wide.shape()), dtype);
  };
  const Expr average = parameter(3, "the mean");
  const Expr variance = parameter(4, "the variance");
  if (!is_training(op)) return {normalise(average, variance)};

  if (op.wants_output(3) || op.wants_output(4)) {
    fail(ErrorKind::unsupported, "the statistics saved for gradients are not supported");
  }
  Dims axes = is_spatial ? spatial_axes(x) : Dims();
  axes.push_back(0);
  const Moments batch = moments_of(x, axes);
  const auto running = [&](const Expr& old, const Expr& current, const Expr& like) {
    return cast(reshape(old * momentum + current * (1 - momentum), like.shape()), like.dtype());
  };
  return {normalise(batch.mean, batch.variance), running(average, batch.mean, op.input(3)),
          running(variance, batch.variance, op.input(4))};
}

Expr instance_normalization(Op& op) {
  const Expr x = widen(with_channels(real_input(op, 0)));
  const Moments plane = moments_of(x, spatial_axes(x));
  const Expr scale = per_channel(widen(op.input(1)), x, "the scale");
  const Expr bias = per_channel(widen(op.input(2)), x, "the bias");
  const Expr y = plane.centred * (scale / sqrt(plane.variance + epsilon_of(op))) + bias;
  return cast(y, op.input(0).dtype());
}

Expr group_normalization(Op& op) {
  op.ignore("stash_type");
  const Expr x = widen(with_channels(real_input(op, 0)));
  const int64_t groups = count_attribute(op, "num_groups");
  const Extent width = equal_part(op.builder(), x.extent(1), groups, "the number of channels");
  const Expr grouped = reshape(x, joined({x.extent(0), groups, width}, spatial_shape(x)));
  const Moments group = moments_of(grouped, spatial_axes(grouped));
  const auto parameter = [&](size_t input, std::string_view what) {
    const Extent each = op.opset() < 21 ? 1 : width;  // At first there was one for each group.
    const Expr given = require_shape(widen(op.input(input)), {groups * each}, what);
    return reshape(given, joined({groups, each}, Shape(x.rank() - 2, 1)));
  };
  const Expr factor = parameter(1, "the scale") / sqrt(group.variance + epsilon_of(op));
  const Expr y = group.centred * factor + parameter(2, "the bias");
  return cast(reshape(y, x.shape()), op.input(0).dtype());
}

// `x`, with each extent that a parameter which broadcasts to it shows to be a constant.
Expr sized_by(const Expr& x, const Expr& parameter) {
  Shape shape = x.shape();
  for (int64_t back = 1; back <= std::min(x.rank(), parameter.rank()); ++back) {
    const Extent& extent = parameter.extent(-back);
    if (extent.is_constant() && extent != 1) shape[x.rank() - back] = extent;
  }
  return require_shape(x, shape, "the input");
}

// Normalises over `axis` and all later axes, and then applies the scale and the optional bias.
Expr normalise_rows(const Op& op, bool centre) {
  op.ignore("stash_type");
  const Expr x = sized_by(widen(real_input(op, 0)), op.input(1));
  const int64_t axis = x.axis(op.integer("axis", -1));
  const Shape row = extents_between(x, axis, x.rank());
  const Expr one = scalar(op.builder(), x.dtype(), 1);
  const Expr zero = scalar(op.builder(), x.dtype(), -0.0);  // Adding it changes no number.
  const Expr scale = cast(op.input(1), x.dtype());
  const Expr bias = op.has_input(2) ? cast(op.input(2), x.dtype()) : zero;
  const auto normalise = [&](const Expr& factor, const Expr& shift) {
    const Exprs operands{flattened_from(x, axis), flattened_from(broadcast_to(factor, row), 0),
                         flattened_from(broadcast_to(shift, row), 0)};
    return reshape(make(ir::LayerNorm{epsilon_of(op), centre}, operands), x.shape());
  };
  if (std::max(scale.rank(), bias.rank()) <= std::ssize(row)) return normalise(scale, bias);
  return normalise(one, zero) * broadcast_to(scale, x.shape()) + broadcast_to(bias, x.shape());
}

Exprs layer_normalization(Op& op) {
  const Expr x = op.input(0);
  const Expr y = cast(normalise_rows(op, true), x.dtype());
  if (!op.wants_output(1) && !op.wants_output(2)) return {y};
  const DType stash = op.dtype("stash_type", DType::f32);
  const Moments row = moments_of(widen(x), axes_between(x.axis(op.integer("axis", -1)), x.rank()));
  return {y, cast(row.mean, stash), cast(1 / sqrt(row.variance + epsilon_of(op)), stash)};
}

Expr rms_normalization(Op& op) { return cast(normalise_rows(op, false), op.input(1).dtype()); }

Expr lp_normalization(Op& op) {
  const Expr x = widen(real_input(op, 0));
  const Dims axes{op.integer("axis", -1)};
  const int64_t p = op.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorKind::invalid_model, "p is {}, but must be 1 or 2", p);
  // Scaling by the largest magnitude keeps the sum from overflowing or vanishing.
  const Expr largest = reduce(abs(x), Combine::max, axes);
  const Expr is_zero = equal(largest, 0);
  const Expr unit = x / select(is_zero | equal(largest, infinity), 1, largest);
  const Expr norm = p == 1 ? sum(abs(unit), axes) : sqrt(sum(unit * unit, axes));
  return cast(unit / select(is_zero, 1, norm), op.input(0).dtype());
}

Expr mean_variance_normalization(Op& op) {
  const Expr x = widen(real_input(op, 0));
  const Dims axes = op.integers("axes", Dims{0, 2, 3});
  const Moments all = moments_of(x, axes.empty() ? all_axes(x.rank()) : axes);
  return cast(all.centred / (sqrt(all.variance) + op.real("epsilon", 1e-9F)), op.input(0).dtype());
}

// Sums squares over neighbouring channels, which is a pool that slides along them.
Expr local_response_normalization(Op& op) {
  const Expr x = widen(with_channels(real_input(op, 0)));
  const int64_t size = count_attribute(op, "size");
  const ir::Window window{{1}, {1}, {(size - 1) / 2}, {x.extent(1)}};
  const Expr sums = make(ir::Pool{Combine::add, {size}, window}, {flattened_from(x * x, 2)});
  const double alpha = op.real("alpha", 1e-4F) / static_cast<double>(size);
  const Expr base = reshape(sums, x.shape()) * alpha + op.real("bias", 1);
  return cast(x * pow(base, -op.real("beta", 0.75)), op.input(0).dtype());
}

}  // namespace

std::span<const Operator> normalisation_operators() {
  static constexpr Operator table[] = {
      {"BatchNormalization", 6, batch_normalization},
      {"GroupNormalization", 18, group_normalization},
      {"InstanceNormalization", 6, instance_normalization},
      {"LayerNormalization", 1, layer_normalization},  // ONNX Runtime's tools wrote it before 17.
      {"LpNormalization", 1, lp_normalization},
      {"LRN", 1, local_response_normalization},
      {"MeanVarianceNormalization", 9, mean_variance_normalization},
      {"RMSNormalization", 23, rms_normalization},
  };
  return table;
}

}  // namespace ringlet::onnx
