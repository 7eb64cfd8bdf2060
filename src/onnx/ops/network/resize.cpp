// Resize and Upsample, one axis at a time.
//
// Which neighbour is nearest can hang on the last bit of a coordinate. So coordinates are computed
// in f32, in the order that the standard writes them, which is also how ONNX Runtime rounds.
#include <algorithm>
#include <cmath>

#include "ir/builder/interpolation.hpp"
#include "onnx/dialect.hpp"
#include "onnx/ops/network/network.hpp"
#include "support/element.hpp"

namespace ringlet::onnx {
namespace {

// Each is in the order of its attribute's choices.
enum class Mode : uint8_t { nearest, linear, cubic };
enum class Nearest : uint8_t { half_down, half_up, down, up, towards_zero_if_enlarging };
enum class Policy : uint8_t { stretch, not_larger, not_smaller };
enum class Transform : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};

// The defaults are the only method before opset 11.
struct Method {
  Mode mode;
  Transform transform = Transform::asymmetric;
  Nearest rounding = Nearest::towards_zero_if_enlarging;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = ir::usual_cubic;
  double extrapolation = 0;
};

// The arrays are f32 scalars.
struct Axis {
  int64_t number;
  Extent from, to;
  Expr scale;
  Expr start, end;  // Of the region of interest, as fractions; false if that is the whole axis.
};

Method method_of(const Op& op) {
  const auto mode = static_cast<Mode>(op.choice("mode", {"nearest", "linear", "cubic"}));
  if (op.opset() < 11) return {mode};
  return {mode,
          static_cast<Transform>(op.choice(
              "coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
          static_cast<Nearest>(op.choice(
              "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
          op.flag("antialias"),
          op.flag("exclude_outside"),
          op.real("cubic_coeff_a", ir::usual_cubic),
          op.real("extrapolation_value", 0)};
}

Expr real_of(ir::Builder& builder, const Extent& extent) {
  return scalar_of(builder, extent, DType::f32);
}

// Sizes ------------------------------------------------------------------------------------------

Extent checked_length(ir::Builder& builder, const Extent& length) {
  builder.require(less_equal(0, length), "cannot resize an axis to ", length);
  if (length.range().low >= 0 && !length.is_constant()) return length;
  builder.require(less_equal(length, ir::longest_axis), "cannot resize an axis to ", length);
  return clamp(length, 0, ir::longest_axis);
}

Extent floored(const Expr& length) {
  return checked_length(length.builder(), as_extent(floor(length)));
}

// floor(length * scale), with the product rounded to f32 as ONNX Runtime has it, so that 0.7 of 10
// is 7. A constant scale is nearly always a simple fraction, and that gives a closed form which
// later shapes can be compared with.
Extent scaled_length(const Extent& length, const Expr& scale) {
  require_all(scale > 0, "the scales must be positive");
  // With these, the closed form and the product agree on every output shorter than 2^16.
  constexpr int largest_denominator = 64;
  constexpr double max_below = 0x1p-25;  // A whole product that is this little short rounds up.
  constexpr double max_above = 0x1p-24;
  const std::optional<double> factor = constant_number(scale);
  for (int denominator = 1; factor && denominator <= largest_denominator; ++denominator) {
    const double numerator = std::round(*factor * denominator);
    const double error = *factor * denominator / numerator - 1;
    if (numerator <= ir::longest_axis && error >= -max_below && error <= max_above) {
      return floor_div(length * static_cast<int64_t>(numerator), denominator);
    }
  }
  return floored(scale * length);
}

void apply_scales(std::vector<Axis>& axes, const Expr& given) {
  const Expr scales = require_shape(cast(given, DType::f32), {std::ssize(axes)}, "the scales");
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    axes[i].scale = index(scales, 0, i);
    axes[i].to = scaled_length(axes[i].from, axes[i].scale);
  }
}

void apply_sizes(std::vector<Axis>& axes, const Expr& given, Policy policy) {
  ir::Builder& builder = given.builder();
  const Extents sizes =
      builder.to_host(require_shape(given, {std::ssize(axes)}, "the sizes").value());
  Expr common;
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    axis.to = checked_length(builder, sizes[i]);
    builder.require(either(less(0, axis.from), equal(axis.to, 0)),
                    "cannot resize an empty axis to ", axis.to);
    axis.scale =
        axis.to == axis.from ? real_of(builder, 1) : real_of(builder, axis.to) / max(axis.from, 1);
    if (policy == Policy::stretch) continue;
    const ScalarOp choose = policy == Policy::not_larger ? ScalarOp::min : ScalarOp::max;
    common = common ? ir::apply(choose, {common, axis.scale}) : axis.scale;
  }
  if (!common) return;
  for (Axis& axis : axes) {
    axis.scale = common;
    axis.to = floored(cast(common * axis.from, DType::f64) + 0.5);
  }
}

// ONNX Runtime copies a tensor that keeps its shape, whatever the scales. With antialiasing it does
// so for each axis.
void drop_idle_scales(std::vector<Axis>& axes, bool by_axis) {
  const auto keeps_length = [](const Axis& axis) -> Extent {
    // Such a scale keeps only a length of 0 or 1, on which it has no effect.
    const double scale = constant_number(axis.scale).value_or(1);
    return scale >= 2 || scale <= 0.5 ? 0 : equal(axis.to, axis.from);
  };
  Extent keeps_shape = 1;
  for (const Axis& axis : axes) keeps_shape = both(keeps_shape, keeps_length(axis));
  for (Axis& axis : axes) {
    const Extent is_idle = by_axis ? keeps_length(axis) : keeps_shape;
    if (is_idle == 0 || constant_number(axis.scale) == 1) continue;
    ir::Builder& builder = axis.scale.builder();
    axis.scale = select(scalar_of(builder, is_idle, DType::boolean), 1, axis.scale);
  }
}

void apply_region(std::vector<Axis>& axes, const Expr& given) {
  const int64_t count = std::ssize(axes);
  const Expr region = require_shape(cast(given, DType::f32), {2 * count}, "the region of interest");
  for (int64_t i = 0; i < count; ++i) {
    const Expr start = index(region, 0, i);
    const Expr end = index(region, 0, count + i);
    if (constant_number(start) == 0 && constant_number(end) == 1 &&
        constant_number(axes[i].scale) == 1)
      continue;
    axes[i].start = start;
    axes[i].end = end;
  }
}

std::vector<Axis> axes_of(const Op& op, const Expr& x) {
  std::vector<Axis> axes;
  for (const int64_t axis : distinct_axes(op.integers("axes", all_axes(x.rank())), x.rank())) {
    axes.push_back({axis, x.extent(axis)});
  }
  return axes;
}

// Sampling ---------------------------------------------------------------------------------------

// Where in the input each element of the output lies.
Expr coordinates_of(const Axis& axis, Transform transform) {
  ir::Builder& builder = axis.scale.builder();
  const Expr x = cast(iota(builder, axis.to), DType::f32);
  const Extent last = axis.from - 1;
  const Extent steps = max(axis.to - 1, 1);
  const auto unless_single = [&](const Expr& several, const ir::Operand& single) {
    return select(scalar_of(builder, less(1, axis.to), DType::boolean), several, single);
  };
  switch (transform) {
    case Transform::half_pixel: break;
    case Transform::half_pixel_symmetric: {
      const Expr adjustment = axis.to / (axis.scale * axis.from);
      return real_of(builder, axis.from) * 0.5 * (1 - adjustment) + (x + 0.5) / axis.scale - 0.5;
    }
    case Transform::pytorch_half_pixel: return unless_single((x + 0.5) / axis.scale - 0.5, 0);
    case Transform::align_corners: return x * last / steps;
    case Transform::asymmetric: return x / axis.scale;
    case Transform::tf_half_pixel_for_nn: return (x + 0.5) / axis.scale;
    case Transform::tf_crop_and_resize:
      return unless_single(axis.start * last + x * (axis.end - axis.start) * last / steps,
                           (axis.start + axis.end) * 0.5 * last);
  }
  return (x + 0.5) / axis.scale - 0.5;
}

Expr rounded(const Expr& x, const Axis& axis, Nearest rounding) {
  constexpr double tie = 1e-6;  // ONNX Runtime takes what is this near to a half for one.
  switch (rounding) {
    case Nearest::half_down: return select(x - floor(x) <= 0.5 + tie, floor(x), ceil(x));
    case Nearest::half_up: return select(x - floor(x) < 0.5 - tie, floor(x), ceil(x));
    case Nearest::down: break;
    case Nearest::up: return ceil(x);
    case Nearest::towards_zero_if_enlarging: return select(axis.scale < 1, ceil(x), floor(x));
  }
  return floor(x);
}

Expr position_within(const Expr& coordinate, const Axis& axis) {
  return clamp(cast(coordinate, DType::i64), 0, axis.from - 1);
}

Expr interpolate(const Expr& x, const Axis& axis, const Expr& coordinates, const Method& method) {
  ir::Builder& builder = x.builder();
  const int64_t radius = method.mode == Mode::cubic ? 2 : 1;
  // Antialiasing stretches the filter by as much as the axis shrinks.
  const Expr squash = method.antialias ? minimum(axis.scale, 1) : real_of(builder, 1);
  const Extent reach =
      method.antialias
          ? floored(select(real_of(builder, axis.to) > 0, ceil(radius / squash), radius))
          : Extent(radius);
  const Expr centres = unsqueeze(coordinates, {1});
  const Expr taps = floor(centres) + cast(iota(builder, 2 * reach) + (1 - reach), DType::f32);
  const Expr distances = abs(cast(taps - centres, x.dtype()) * cast(squash, x.dtype()));
  Expr weights = method.mode == Mode::cubic ? cubic_weight(distances, method.cubic_coefficient)
                                            : linear_weight(distances);
  if (method.exclude_outside) weights = select((taps >= 0) & (taps < axis.from), weights, 0);
  if (method.exclude_outside || method.antialias) {
    const Expr total = sum(weights, {1});
    weights = weights / select(equal(total, 0), 1, total);
  }
  // A tap of no weight must not bring in a neighbour's NaN, which may be another image's.
  const Expr positions = position_within(select(equal(weights, 0), floor(centres), taps), axis);
  return make(ir::Resample{axis.number}, {x, positions, weights});
}

Expr resize_axes(const Expr& input, std::vector<Axis> axes, const Method& method) {
  std::erase_if(axes,
                [](const Axis& axis) { return constant_number(axis.scale) == 1 && !axis.start; });
  if (axes.empty()) return input;
  // An inner axis is the dearest to resample, so its turn comes while the tensor is smallest.
  std::ranges::sort(axes, {}, &Axis::number);
  if (constant_number(axes.back().scale).value_or(0) > 1) std::ranges::reverse(axes);

  const DType dtype = input.dtype();
  const bool blends_integers = method.mode != Mode::nearest && !is_float(dtype);
  Expr y = method.mode == Mode::nearest ? input : widen(input);
  if (blends_integers) y = cast(y, bit_width(dtype) <= 16 ? DType::f32 : DType::f64);
  Expr is_outside;
  for (const Axis& axis : axes) {
    const Expr coordinates = coordinates_of(axis, method.transform);
    y = method.mode == Mode::nearest
            ? gather(y, axis.number,
                     {position_within(rounded(coordinates, axis, method.rounding), axis)})
            : interpolate(y, axis, coordinates, method);
    if (!axis.start) continue;
    const Expr beyond =
        along((coordinates < 0) | (coordinates > axis.from - 1), axis.number, y.rank());
    is_outside = is_outside ? is_outside | beyond : beyond;
  }
  if (is_outside) y = select(is_outside, method.extrapolation, y);
  return cast(blends_integers ? clamp(round(y), lowest(dtype), highest(dtype)) : y, dtype);
}

Expr upsample(Op& op) {
  const Expr x = op.input(0);
  std::vector<Axis> axes = axes_of(op, x);
  if (op.opset() < 9) {
    const std::vector<double> scales = op.reals("scales");
    apply_scales(
        axes, constant(op.builder(), Tensor::of_reals(DType::f32, {std::ssize(scales)}, scales)));
  } else {
    apply_scales(axes, op.input(1));
  }
  if (op.flag(as_onnxruntime)) drop_idle_scales(axes, false);
  return resize_axes(x, axes, method_of(op));
}

Expr resize(Op& op) {
  if (op.opset() < 11) return upsample(op);
  const Expr x = op.input(0);
  const Method method = method_of(op);
  const auto policy = static_cast<Policy>(
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  std::vector<Axis> axes = axes_of(op, x);
  const bool has_sizes = op.has_input(3) && op.input(3).size() != 0;
  if (has_sizes) {
    if (op.has_input(2)) {
      op.builder().require(equal(op.input(2).size(), 0), "scales and sizes cannot both be given");
    }
    apply_sizes(axes, op.input(3), policy);
  } else {
    apply_scales(axes, op.input(2));
  }
  if (op.flag(as_onnxruntime) && (!has_sizes || policy != Policy::stretch)) {
    drop_idle_scales(axes, method.antialias);
  }
  if (method.transform == Transform::tf_crop_and_resize) apply_region(axes, op.input(1));
  return resize_axes(x, axes, method);
}

}  // namespace

std::span<const Operator> resize_operators() {
  static constexpr Operator table[] = {
      {"Resize", 10, resize},
      {"Upsample", 7, upsample},
  };
  return table;
}

}  // namespace ringlet::onnx
