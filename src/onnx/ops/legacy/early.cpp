// The forms that operators had before opset 7, each by way of the form that followed it.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/ops/families.hpp"
#include "onnx/ops/legacy/upgrade.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

Exprs unchanged_since(Op& op) { return Upgrade(op).as_next_form(); }

// Lines `x` up with the axes of a tensor of this rank, from `axis` on.
Expr aligned_at(const Expr& x, int64_t axis, int64_t rank) {
  if (x.size() == 1) return x;
  const int64_t first = ir::normalise_axis(axis, rank);
  if (first + x.rank() > rank) {
    ir::fail_shape("rank {} does not fit rank {} from axis {}", x.rank(), rank, axis);
  }
  Shape shape = x.shape();
  shape.resize(rank - first, 1);
  return reshape(x, shape);
}

Exprs broadcast_on_axis(Op& op) {
  Upgrade next(op);
  if (op.flag("broadcast") && op.has("axis")) {
    const Expr aligned = aligned_at(op.input(1), op.integer("axis"), op.input(0).rank());
    next.inputs[1] = aligned;
  }
  return next.drop("broadcast").drop("axis").as_next_form();
}

// A vector has one slope for each channel.
Exprs early_prelu(Op& op) {
  Upgrade next(op);
  const int64_t rank = op.input(0).rank();
  if (op.input(1).rank() == 1 && rank > 2) next.inputs[1] = aligned_at(op.input(1), 1, rank);
  return next.as_next_form();
}

Exprs early_selu(Op& op) {
  Upgrade next(op);
  if (!op.has("alpha")) next.set_reals("alpha", {1.6732F});
  if (!op.has("gamma")) next.set_reals("gamma", {1.0507F});
  return next.as_next_form();
}

Exprs early_cast(Op& op) {
  static constexpr auto numbered = std::to_array<std::string_view>(
      {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL",
       "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  const auto* found = std::ranges::find(numbered, op.string("to"));
  if (found == numbered.end()) {
    fail(ErrorKind::invalid_model, "{} is no element type", quote(op.string("to")));
  }
  return Upgrade(op).set_integers("to", {found - numbered.begin()}).as_next_form();
}

Exprs early_concat(Op& op) {
  return Upgrade(op).set_integers("axis", {op.integer("axis", 1)}).as_next_form();
}

Exprs early_dropout(Op& op) {
  Upgrade next(op);
  next.drop("is_test").drop("ratio");
  const DType dtype = op.input(0).dtype();
  next.inputs = {op.input(0), scalar(op.builder(), DType::f32, op.real("ratio", 0.5)),
                 scalar(op.builder(), DType::boolean, op.flag("is_test") ? 0 : 1)};
  const Exprs results = next.as("Dropout", 12);
  return {results[0], cast(results[1], dtype)};
}

Exprs early_lp_pool(Op& op) {
  const double p = op.real("p", 2);
  if (p != std::floor(p) || std::abs(p) > ir::longest_axis) {
    fail(ErrorKind::unsupported, "p is {}, but only whole numbers are supported", p);
  }
  return Upgrade(op).set_integers("p", {static_cast<int64_t>(p)}).as_next_form();
}

Exprs early_pad(Op& op) {
  return Upgrade(op).drop("paddings").set_integers("pads", op.integers("paddings")).as_next_form();
}

Exprs early_recurrence(Op& op) { return Upgrade(op).drop("output_sequence").as_next_form(); }

Exprs early_reshape(Op& op) {
  Upgrade next(op);
  next.inputs = {op.input(0), vector_of(op.builder(), ir::shape_of(op.integers("shape")))};
  return next.drop("shape").as_next_form();
}

// Here and in Tile, the numbers have the data's own type.
Exprs early_split(Op& op) {
  Upgrade next(op);
  if (op.has_input(1)) next.inputs[1] = cast(op.input(1), DType::i64);
  return next.as_next_form();
}

Exprs early_tile(Op& op) {
  const Expr x = op.input(0);
  const Expr axis = cast(as_scalar(op.input(2)), DType::i64);
  const Expr is_chosen =
      equal(iota(op.builder(), x.rank()), select(axis < 0, axis + x.rank(), axis));
  const Extent given = as_extent(axis);
  op.builder().require(both(less_equal(-x.rank(), given), less(given, x.rank())), "axis ", given,
                       " is out of range for rank ", x.rank());
  Upgrade next(op);
  next.inputs = {x, select(is_chosen, cast(as_scalar(op.input(1)), DType::i64), 1)};
  return next.as_next_form();
}

Exprs early_upsample(Op& op) {
  Upgrade next(op);
  const auto height = static_cast<float>(op.real("height_scale"));
  const auto width = static_cast<float>(op.real("width_scale"));
  if (op.string("mode", "") == "bilinear") next.set_string("mode", "linear");
  next.drop("height_scale").drop("width_scale");
  return next.set_reals("scales", {1, 1, height, width}).as_next_form();
}

}  // namespace

std::span<const Operator> early_operators() {
  static constexpr Operator table[] = {
      {"Abs", 1, unchanged_since},
      {"Add", 1, broadcast_on_axis},
      {"And", 1, broadcast_on_axis},
      {"BatchNormalization", 1, unchanged_since},
      {"Cast", 1, early_cast},
      {"Ceil", 1, unchanged_since},
      {"Clip", 1, unchanged_since},
      {"Concat", 1, early_concat},
      {"Div", 1, broadcast_on_axis},
      {"Dropout", 1, early_dropout},
      {"Elu", 1, unchanged_since},
      {"Equal", 1, broadcast_on_axis},
      {"Exp", 1, unchanged_since},
      {"Floor", 1, unchanged_since},
      {"GlobalLpPool", 1, early_lp_pool},
      {"Greater", 1, broadcast_on_axis},
      {"GRU", 1, early_recurrence},
      {"HardSigmoid", 1, unchanged_since},
      {"InstanceNormalization", 1, unchanged_since},
      {"LeakyRelu", 1, unchanged_since},
      {"Less", 1, broadcast_on_axis},
      {"Log", 1, unchanged_since},
      {"LpPool", 1, early_lp_pool},
      {"LSTM", 1, early_recurrence},
      {"Max", 1, unchanged_since},
      {"Mean", 1, unchanged_since},
      {"Min", 1, unchanged_since},
      {"Mul", 1, broadcast_on_axis},
      {"Neg", 1, unchanged_since},
      {"Or", 1, broadcast_on_axis},
      {"Pad", 1, early_pad},
      {"Pow", 1, broadcast_on_axis},
      {"PRelu", 1, early_prelu},
      {"Reciprocal", 1, unchanged_since},
      {"Relu", 1, unchanged_since},
      {"Reshape", 1, early_reshape},
      {"RNN", 1, early_recurrence},
      {"Selu", 1, early_selu},
      {"Sigmoid", 1, unchanged_since},
      {"Split", 1, early_split},
      {"Sqrt", 1, unchanged_since},
      {"Sub", 1, broadcast_on_axis},
      {"Sum", 1, unchanged_since},
      {"Tanh", 1, unchanged_since},
      {"Tile", 1, early_tile},
      {"Upsample", 1, early_upsample},
      {"Xor", 1, broadcast_on_axis},
  };
  return table;
}

}  // namespace ringlet::onnx
