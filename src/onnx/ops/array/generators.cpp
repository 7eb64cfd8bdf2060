// Operators that make new tensors: constants, ranges and noise.
#include <algorithm>
#include <bit>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"
#include "support/noise.hpp"

namespace ringlet::onnx {
namespace {

Tensor constant_attribute(const Op& op) {
  if (op.has("sparse_value")) return op.tensor("sparse_value");
  if (op.has("value_int")) return Tensor::of<int64_t>({}, {op.integer("value_int")});
  if (op.has("value_float")) return Tensor::of_reals(DType::f32, {}, {{op.real("value_float")}});
  if (op.has("value_string")) return Tensor::of_strings({}, {op.string("value_string")});
  if (op.has("value_ints")) {
    const Dims values = op.integers("value_ints");
    return Tensor::of({std::ssize(values)}, values);
  }
  if (op.has("value_floats")) {
    const std::vector<double> values = op.reals("value_floats");
    return Tensor::of_reals(DType::f32, {std::ssize(values)}, values);
  }
  if (op.has("value_strings")) {
    const std::vector<std::string> values = op.strings("value_strings");
    return Tensor::of_strings({std::ssize(values)}, values);
  }
  return op.tensor("value");
}

Expr constant_operator(Op& op) { return constant(op.builder(), constant_attribute(op)); }

Expr constant_of_shape(Op& op) {
  const Shape shape = op.shape(0);
  for (const Extent& extent : shape) require_length(op.builder(), extent, "an extent");
  if (!op.has("value")) return full(op.builder(), DType::f32, shape, 0);
  return broadcast_to(as_scalar(constant(op.builder(), op.tensor("value"))), shape);
}

Expr eye_like(Op& op) {
  const Expr x = op.input(0);
  require_rank(x, 2, "the input");
  const Extent k = clamp(Extent(op.integer("k", 0)), -x.extent(0), x.extent(1));
  const Extent top = max(-k, 0);
  const Extent left = max(k, 0);
  const Expr along = iota(op.builder(), min(x.extent(0) - top, x.extent(1) - left));
  const DType dtype = op.dtype("dtype", x.dtype());
  return scatter(full(op.builder(), dtype, x.shape(), 0), 0, {along + top, along + left},
                 full(op.builder(), dtype, {}, 1));
}

// Ranges ----------------------------------------------------------------------------------------

Expr integer_range(Op& op) {
  ir::Builder& builder = op.builder();
  const Extent start = op.extent(0);
  const Extent limit = op.extent(1);
  const Extent delta = op.extent(2);
  builder.require(negate(equal(delta, 0)), "a range's delta is 0");
  const Extent shortfall = start - limit;
  if (shortfall.is_constant() || shortfall.range().low == ir::Range{}.low) {
    builder.require(equal(less(start, limit), less(shortfall, 0)), "a range from ", start, " to ",
                    limit, " spans more than an int64 holds");
  }
  const Extent count = larger(builder, -floor_div(shortfall, delta), 0);
  Expr values = iota(builder, count);
  if (delta != 1) values = values * delta;
  if (start != 0) values = values + start;
  return values;
}

Expr real_range(Op& op) {
  const Expr start = widen(as_scalar(op.input(0)));
  const Expr limit = widen(as_scalar(op.input(1)));
  const Expr delta = widen(as_scalar(op.input(2)));
  const Expr steps = ceil(cast(limit - start, DType::f64) / cast(delta, DType::f64));
  op.builder().require(as_extent(abs(steps) < infinity), "a range's length is not finite");
  const Extent count = as_extent(maximum(steps, 0));
  require_length(op.builder(), count, "a range's length");
  return cast(iota(op.builder(), count), start.dtype()) * delta + start;
}

Expr range(Op& op) {
  op.ignore("stash_type");  // Nothing accumulates: each element is computed from its position.
  const DType dtype = op.input(0).dtype();
  return cast(is_float(dtype) ? real_range(op) : integer_range(op), dtype);
}

// Noise -----------------------------------------------------------------------------------------

Expr noise(const Op& op, Shape shape, bool normal) {
  const int64_t seed = op.has("seed") ? std::bit_cast<int64_t>(op.real("seed")) : unseeded;
  return {op.builder(), op.builder().add(ir::Random{std::move(shape), normal, seed})};
}

Expr normal(const Op& op, const Shape& shape, DType dtype) {
  const Expr standard = widen(cast(noise(op, shape, true), dtype));
  return cast(standard * op.real("scale", 1) + op.real("mean", 0), dtype);
}

Expr uniform(const Op& op, const Shape& shape, DType dtype) {
  const double low = op.real("low", 0);
  return cast(noise(op, shape, false) * (op.real("high", 1) - low) + low, dtype);
}

using Distribution = Expr (*)(const Op& op, const Shape& shape, DType dtype);

template <Distribution draw>
Expr random(Op& op) {
  const Shape shape = ir::shape_of(op.integers("shape"));
  for (const Extent& extent : shape) require_length(op.builder(), extent, "an extent");
  return draw(op, shape, op.dtype("dtype", DType::f32));
}

template <Distribution draw>
Expr random_like(Op& op) {
  const Expr x = op.input(0);
  return draw(op, x.shape(), op.dtype("dtype", x.dtype()));
}

Expr bernoulli(Op& op) {
  const Expr chance = real_input(op, 0);
  const Expr happens = noise(op, chance.shape(), false) < cast(chance, DType::f32);
  return cast(happens, op.dtype("dtype", chance.dtype()));
}

// For each bound, the first position in its row of `rising` that is above it, or else the last.
Expr first_above(const Expr& rising, const Expr& bounds) {
  ir::Builder& builder = rising.builder();
  const Extent last = rising.extent(1) - 1;
  const int64_t most = std::min(last.range().high, int64_t{1} << 40);  // More than memory holds.
  Extent halvings = 0;
  for (int64_t reach = 1; reach <= most; reach *= 2) halvings = halvings + less_equal(reach, last);
  const Expr rows = iota(builder, rising.extent(0), 0, 2);
  const auto halve = [&](const Extent& /*iteration*/, const Exprs& ends) {
    const Expr middle = (ends[0] + ends[1]) / 2;
    const Expr is_above = gather(rising, 0, {rows, middle}) > bounds;
    return Exprs{select(is_above, ends[0], minimum(middle + 1, ends[1])),
                 select(is_above, middle, ends[1])};
  };
  const auto end_at = [&](const Extent& position) {
    return broadcast_to(scalar_of(builder, position), bounds.shape());
  };
  return repeat(builder, halvings, {end_at(0), end_at(last)}, halve)[0];
}

// Each sample is where a uniform draw falls among the running totals of the classes' weights.
Expr multinomial(Op& op) {
  const Expr logits = cast(real_input(op, 0), DType::f32);
  require_rank(logits, 2, "the input");
  const Extent samples = op.integer("sample_size", 1);
  require_length(op.builder(), samples, "sample_size");
  op.builder().require(less(0, logits.extent(1)), "there are no classes to draw from");
  const Expr peak = reduce(logits, Combine::max, {1});
  const Expr weights = select(equal(logits, peak), 1, exp(logits - peak));
  const Expr totals = make(ir::Cumulative{Combine::add, 1}, {cast(weights, DType::f64)});
  const Expr draws = cast(noise(op, {logits.extent(0), samples}, false), DType::f64);
  const Expr classes = first_above(totals, draws * slice(totals, 1, logits.extent(1) - 1, 1));
  return cast(classes, op.dtype("dtype", DType::i32));
}

Exprs dropout(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = op.input(0);
  op.ignore("ratio");  // An attribute only in the opsets that cannot train.
  const int64_t seed = op.has("seed") ? op.integer("seed") : unseeded;
  if (!op.has_input(2) || constant_number(op.input(2)) == 0.0) {
    return {x, full(builder, op.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  }
  const Expr given = op.has_input(1) ? op.input(1) : scalar(builder, DType::f32, 0.5);
  const Expr ratio = select(as_scalar(op.input(2)), cast(as_scalar(given), DType::f32), 0);
  builder.require(as_extent((ratio >= 0) & (ratio < 1)), "the ratio must be in [0, 1)");
  const Expr kept = Expr(builder, builder.add(ir::Random{x.shape(), false, seed})) >= ratio;
  const Expr wide = widen(x);
  return {cast(select(kept, wide / cast(1 - ratio, wide.dtype()), 0), x.dtype()), kept};
}

}  // namespace

std::span<const Operator> generator_operators() {
  static constexpr Operator table[] = {
      {"Bernoulli", 15, bernoulli},
      {"Constant", 1, constant_operator},
      {"ConstantOfShape", 9, constant_of_shape},
      {"Dropout", 7, dropout},
      {"EyeLike", 9, eye_like},
      {"Multinomial", 7, multinomial},
      {"RandomNormal", 1, random<normal>},
      {"RandomNormalLike", 1, random_like<normal>},
      {"RandomUniform", 1, random<uniform>},
      {"RandomUniformLike", 1, random_like<uniform>},
      {"Range", 11, range},
  };
  return table;
}

}  // namespace ringlet::onnx
