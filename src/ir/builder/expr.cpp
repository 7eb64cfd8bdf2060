// Sources, elementwise functions and loops. The functions on axes are in expr_axes.cpp.
#include "ir/builder/expr.hpp"

#include <algorithm>

namespace ringlet::ir {
namespace {

const Expr* array_in(const Operand& operand) { return std::get_if<Expr>(&operand.value); }

// Whether one extent is a broadcast that takes in the other, and so has been checked against it.
bool is_absorbed(const Extent& a, const Extent& b) {
  const Extent joint = broadcast(a, b);
  const bool is_opaque = joint.term() != nullptr && joint.term()->kind == Term::Kind::broadcast;
  return is_opaque && joint.range().low <= 1 && (joint == a || joint == b);
}

Expr convert(ScalarOp op, const Expr& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Formula formula;
  formula.append({op, dtype, {formula.operand(0, x.dtype())}});
  return make(Map{std::move(formula), x.shape()}, {x});
}

}  // namespace

int64_t normalise_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail_shape("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

int64_t Expr::axis(int64_t axis) const { return normalise_axis(axis, rank()); }

Values values_of(const Exprs& exprs) {
  Values values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) values.push_back(expr.value());
  return values;
}

Expr make(Op op, const Exprs& operands) {
  Builder& builder = operands.front().builder();
  return {builder, builder.add(std::move(op), values_of(operands))};
}

Expr constant(Builder& builder, Tensor value) {
  return {builder, builder.insert(Const{std::move(value)}).result()};
}

Expr scalar(Builder& builder, DType dtype, double value) {
  if (dtype == DType::string) return constant(builder, Tensor::of_strings({}, {""}));
  if (value == 0 && !is_float(dtype)) return constant(builder, Tensor::zeros(dtype, {}));
  return constant(builder, Tensor::of_reals(dtype, {}, {&value, 1}));
}

Expr full(Builder& builder, DType dtype, Shape shape, double value) {
  return broadcast_to(scalar(builder, dtype, value), std::move(shape));
}

Expr iota(Builder& builder, const Extent& count) { return {builder, builder.add(Iota{count})}; }

Expr iota(Builder& builder, const Extent& count, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[normalise_axis(axis, rank)] = count;
  return reshape(iota(builder, count), shape);
}

Expr scalar_of(Builder& builder, const Extent& value, DType dtype) {
  return reshape(vector_of(builder, {value}, dtype), {});
}

Expr vector_of(Builder& builder, Extents values, DType dtype) {
  const Dims shape{std::ssize(values)};
  return cast({builder, builder.add(FromScalars{DType::i64, shape, std::move(values)})}, dtype);
}

Expr materialise(Builder& builder, const Operand& operand, DType dtype) {
  if (const Expr* array = array_in(operand)) return *array;
  if (const auto* number = std::get_if<double>(&operand.value)) {
    return scalar(builder, dtype, *number);
  }
  const auto& extent = std::get<Extent>(operand.value);
  if (extent == 0) return scalar(builder, dtype, 0);
  if (!extent.is_constant()) return scalar_of(builder, extent, dtype);
  return constant(builder, Tensor::of_integers(dtype, {}, Dims{extent.offset()}));
}

Expr apply(ScalarOp op, const std::vector<Operand>& arguments) {
  const size_t first = op == ScalarOp::select ? 1 : 0;  // Of the arguments that share a type.
  const Expr* peer = nullptr;
  DType dtype = DType::f32;
  for (size_t i = arguments.size(); i-- > 0;) {
    const Expr* array = array_in(arguments[i]);
    if (array == nullptr) continue;
    if (i >= first && peer != nullptr && array->dtype() != dtype) {
      fail(ErrorKind::invalid_model, "the inputs must have one element type, but are {} and {}",
           array->dtype(), dtype);
    }
    if (i >= first) dtype = array->dtype();
    peer = array;
  }
  if (peer == nullptr) fail(ErrorKind::internal, "an elementwise function was given no array");

  const bool compares = op == ScalarOp::equal || op == ScalarOp::less || op == ScalarOp::less_equal;
  Instruction instruction{op, compares ? DType::boolean : dtype};
  Map map;
  Exprs operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Expr& x = operands.emplace_back(materialise(peer->builder(), arguments[i], dtype));
    instruction.arguments.at(i) = map.formula.operand(static_cast<int64_t>(i), x.dtype());
    map.shape = i == 0 ? x.shape() : broadcast_shapes(x.builder(), map.shape, x.shape());
  }
  map.formula.append(instruction);
  return make(std::move(map), operands);
}

Expr cast(const Expr& x, DType dtype) {
  const bool spells = dtype == DType::string && x.dtype() != dtype;
  return spells ? make(Strings{StringFunction::spell}, {x}) : convert(ScalarOp::cast, x, dtype);
}

Expr bitcast(const Expr& x, DType dtype) { return convert(ScalarOp::bitcast, x, dtype); }

Expr select(const Expr& condition, const Operand& if_true, const Operand& if_false) {
  return ir::apply(ScalarOp::select, {condition, if_true, if_false});
}

Expr clamp(const Expr& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Extent& x = a[a.size() - i];
    const Extent& y = b[b.size() - i];
    if (x == y || x == 1 || y == 1 || is_absorbed(x, y)) continue;
    builder.require(either(equal(x, y), either(equal(x, 1), equal(y, 1))), "cannot broadcast ", a,
                    " with ", b);
  }
  return broadcast_shapes(a, b);
}

Exprs repeat(Builder& builder, const Extent& count, const Exprs& initial,
             const std::function<Exprs(const Extent& iteration, const Exprs& carried)>& body) {
  const Extent trips = max(count, 0);
  Node& loop = builder.insert(Loop{trips}, values_of(initial), {Extent::symbol(trip_range)});
  Region& region = loop.add_region();
  region.binds = {iteration_symbol(trips)};
  const Builder::Scope scope(builder, region);
  Exprs carried;
  for (const Expr& value : initial)
    carried.emplace_back(builder, region.add_argument(value.type()));

  Exprs yielded = body(region.binds[0], carried);
  Exprs results;
  for (size_t i = 0; i < yielded.size(); ++i) {
    const bool is_carried = i < initial.size();
    if (is_carried && initial[i].type().is_plain()) {
      yielded[i] = reshape(yielded[i], initial[i].shape());
    }
    Type type = (is_carried ? initial[i] : yielded[i]).type();
    if (!is_carried) type.shape.insert(type.shape.begin(), trips);
    results.emplace_back(builder, loop.add_result(std::move(type)));
  }
  builder.insert(Yield{}, values_of(yielded));
  return results;
}

Extent iteration_symbol(const Extent& count) {
  return Extent::symbol({0, std::max<int64_t>(count.range().high, 2) - 1}, "i");
}

}  // namespace ringlet::ir
