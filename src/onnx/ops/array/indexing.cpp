// Operators that read or write elements by position.
#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

// Coordinates -----------------------------------------------------------------------------------

// On each of the first `count` axes of `like`, its elements' own coordinates.
Exprs own_coordinates(const Expr& like, int64_t count) {
  Exprs coordinates;
  for (int64_t axis = 0; axis < count; ++axis) {
    coordinates.push_back(iota(like.builder(), like.extent(axis), axis, like.rank()));
  }
  return coordinates;
}

// Each element's own coordinates, but for `indices` on one axis.
Exprs element_coordinates(const Expr& x, const Expr& indices, int64_t axis) {
  require_rank(indices, x.rank(), "the indices");
  Exprs coordinates = own_coordinates(indices, x.rank());
  coordinates[x.axis(axis)] = cast(indices, DType::i64);
  return coordinates;
}

// The coordinates that input 1 holds as tuples along its last axis.
Exprs tuple_coordinates(const Op& op, int64_t batch_axes) {
  const Expr tuples = cast(index_input(op, 1), DType::i64);
  const int64_t count = static_extent(op, 1, -1);
  const int64_t available = op.input(0).rank() - batch_axes;
  if (count > available) ir::fail_shape("{} indices cannot address {} axes", count, available);
  Exprs coordinates;
  for (int64_t i = 0; i < count; ++i) coordinates.push_back(index(tuples, -1, i));
  return coordinates;
}

// Gathering -------------------------------------------------------------------------------------

Expr gather_operator(Op& op) {
  const Expr x = op.input(0);
  const Expr indices = index_input(op, 1);
  const int64_t axis = x.axis(op.integer("axis", 0));
  const auto known = indices.size() == 1 ? ir::contents_of(indices.value()) : std::nullopt;
  if (!known) return gather(x, axis, {indices});

  const Extent& length = x.extent(axis);
  const Extent position = from_front(op.builder(), known->front(), length);
  op.builder().require(both(less_equal(0, position), less(position, length)), "index ",
                       known->front(), " is out of range for axis ", axis, " of ", x.shape());
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.rank(), 1);
  return reshape(slice(x, axis, position, 1), shape);
}

Expr gather_elements(Op& op) {
  const Expr x = op.input(0);
  return gather(x, 0, element_coordinates(x, index_input(op, 1), op.integer("axis", 0)));
}

Expr gather_tuples(Op& op) {
  const Expr x = op.input(0);
  const int64_t batch_axes = op.integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes >= std::min(x.rank(), op.input(1).rank())) {
    ir::fail_shape("batch_dims cannot be {}", batch_axes);
  }
  const Exprs addressed = tuple_coordinates(op, batch_axes);
  if (addressed.empty()) ir::fail_shape("the last axis of the indices is empty");
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    op.builder().require(equal(x.extent(axis), addressed[0].extent(axis)), "the batch axes of ",
                         x.shape(), " and ", op.input(1).shape(), " differ");
  }
  Exprs coordinates = own_coordinates(addressed[0], batch_axes);
  coordinates.insert(coordinates.end(), addressed.begin(), addressed.end());
  return gather(x, 0, coordinates);
}

Expr reverse_sequence(Op& op) {
  const Expr input = op.input(0);
  require_min_rank(input, 2, "the input");
  const int64_t batch_axis = op.integer("batch_axis", 1);
  const int64_t time_axis = op.integer("time_axis", 0);
  if ((batch_axis != 0 && batch_axis != 1) || time_axis != 1 - batch_axis) {
    fail(ErrorKind::invalid_model, "batch_axis and time_axis must be 0 and 1, in either order");
  }
  const Expr lengths = require_shape(cast(index_input(op, 1), DType::i64),
                                     {input.extent(batch_axis)}, "the lengths");
  const Expr fits = (lengths >= 0) & (lengths <= input.extent(time_axis));
  op.builder().require(as_extent(reduce(fits, Combine::min, {0})), "a length is not between 0 and ",
                       input.extent(time_axis));
  const Expr length = unsqueeze(lengths, {time_axis});
  Exprs coordinates;
  for (const int64_t axis : {0, 1}) {
    coordinates.push_back(iota(op.builder(), input.extent(axis), axis, 2));
  }
  Expr& time = coordinates[time_axis];
  time = select(time < length, length - 1 - time, time);
  return gather(input, 0, coordinates);
}

// Scattering ------------------------------------------------------------------------------------

// The mean of each element and its updates. Integers round down.
Expr scatter_mean(const Expr& x, const Exprs& coordinates, const Expr& updates) {
  ir::Builder& builder = x.builder();
  const DType integer = is_signed(x.dtype()) ? DType::i64 : DType::u64;
  const DType wide = is_float(x.dtype()) ? DType::f64 : integer;
  const Expr total = scatter(cast(x, wide), 0, coordinates, cast(updates, wide), Combine::add);
  const Expr count = scatter(full(builder, wide, x.shape(), 1), 0, coordinates,
                             scalar(builder, wide, 1), Combine::add);
  if (is_float(wide)) return cast(total / count, x.dtype());
  return cast((total - ir::apply(ScalarOp::mod, {total, count})) / count, x.dtype());
}

Expr scatter_with_reduction(const Op& op, const Expr& x, const Exprs& coordinates,
                            const Expr& updates) {
  const size_t reduction = op.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction > static_cast<size_t>(Combine::max)) return scatter_mean(x, coordinates, updates);
  return scatter(x, 0, coordinates, updates, static_cast<Combine>(reduction));
}

Expr scatter_elements(Op& op) {
  const Expr x = op.input(0);
  const Expr indices = index_input(op, 1);
  const Expr updates = require_shape(op.input(2), indices.shape(), "the updates");
  return scatter_with_reduction(op, x, element_coordinates(x, indices, op.integer("axis", 0)),
                                updates);
}

Expr scatter_tuples(Op& op) {
  const Expr x = op.input(0);
  const Exprs coordinates = tuple_coordinates(op, 0);
  const Shape batch = extents_between(op.input(1), 0, op.input(1).rank() - 1);
  Shape shape = batch;
  shape.insert(shape.end(), x.shape().begin() + std::ssize(coordinates), x.shape().end());
  const Expr updates = require_shape(op.input(2), shape, "the updates");
  if (!coordinates.empty()) return scatter_with_reduction(op, x, coordinates, updates);

  // An empty tuple addresses the whole tensor.
  const Expr zeros = full(op.builder(), DType::i64, batch, 0);
  return squeeze(scatter_with_reduction(op, unsqueeze(x, {0}), {zeros}, updates), {0});
}

// Writes each batch's update into a cache, at that batch's own position.
Expr tensor_scatter(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr cache = op.input(0);
  const int64_t axis = cache.axis(op.integer("axis", -2));
  if (axis == 0) ir::fail_shape("the sequence axis cannot be the batch axis");
  Shape shape = cache.shape();
  shape[axis] = op.input(1).extent(axis);
  require_shape(op.input(1), shape, "the update");
  const Expr starts =
      op.has_input(2) ? require_shape(cast(index_input(op, 2), DType::i64), {shape[0]}, "input 2")
                      : full(builder, DType::i64, {shape[0]}, 0);
  const bool wraps = op.choice("mode", {"linear", "circular"}) == 1;
  return make(ir::WriteCache{axis, cache.extent(axis), wraps}, {cache, op.input(1), starts});
}

// Masks -----------------------------------------------------------------------------------------

Expr one_hot(Op& op) {
  const Expr indices = cast(op.input(0), DType::i64);
  const Extent depth = as_extent(op.input(1));
  require_length(op.builder(), depth, "the depth");
  const Expr values = require_shape(op.input(2), {2}, "the values");
  const int64_t axis = ir::normalise_axis(op.integer("axis", -1), indices.rank() + 1);
  const Expr wanted = op.opset() < 11 ? indices : select(indices < 0, indices + depth, indices);
  const Expr classes = narrow_iota(op.builder(), depth, axis, indices.rank() + 1);
  const Expr hot = cast(clamp(unsqueeze(wanted, {axis}), -1, depth), classes.dtype());
  return select(equal(hot, classes), index(values, 0, 1), index(values, 0, 0));
}

Expr triangle(Op& op) {
  const Expr x = op.input(0);
  require_min_rank(x, 2, "the input");
  const Extent k = op.has_input(1) ? op.extent(1) : 0;
  const Extent& height = x.extent(-2);
  const Extent& width = x.extent(-1);
  const Expr columns = narrow_iota(op.builder(), width, 1, 2);
  const Expr shifted = iota(op.builder(), height, 0, 2) + clamp(k, -height, width);
  const Expr diagonal = cast(clamp(shifted, -1, width), columns.dtype());
  const Expr is_kept = op.flag("upper", true) ? columns >= diagonal : columns <= diagonal;
  return x.dtype() == DType::boolean ? is_kept & x : select(is_kept, x, zero_like(x));
}

}  // namespace

std::span<const Operator> indexing_operators() {
  static constexpr Operator table[] = {
      {"Gather", 1, gather_operator},
      {"GatherElements", 11, gather_elements},
      {"GatherND", 11, gather_tuples},
      {"OneHot", 9, one_hot},
      {"ReverseSequence", 10, reverse_sequence},
      {"Scatter", 9, scatter_elements},
      {"ScatterElements", 11, scatter_elements},
      {"ScatterND", 11, scatter_tuples},
      {"TensorScatter", 24, tensor_scatter},
      {"Trilu", 14, triangle},
  };
  return table;
}

}  // namespace ringlet::onnx
