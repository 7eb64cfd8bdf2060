// Operators that find elements: the extreme, the nonzero and the distinct.
#include <algorithm>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

template <Combine combine>
Expr extreme_position(Op& op) {
  const Expr x = op.input(0);
  const int64_t axis = x.axis(op.integer("axis", 0));
  op.builder().require(less(0, x.extent(axis)), "axis ", axis, " of ", x.shape(), " is empty");
  const Expr positions = make(ir::ArgReduce{combine, axis, op.flag("select_last_index")}, {x});
  return op.flag("keepdims", true) ? positions : squeeze(positions, {axis});
}

Exprs best(const Expr& x, const ir::TopK& which) {
  const ir::Node& node = x.builder().insert(which, {x.value()});
  return {{x.builder(), node.result(0)}, {x.builder(), node.result(1)}};
}

Exprs top_k(Op& op) {
  const Expr x = op.input(0);
  const int64_t axis = x.axis(op.integer("axis", -1));
  const Extent k = op.opset() < 10 ? op.integer("k") : op.extent(1);
  op.builder().require(both(less_equal(0, k), less_equal(k, x.extent(axis))),
                       "cannot take the top ", k, " along axis ", axis, " of ", x.shape());
  op.ignore("sorted");  // Without it any order will do, and so does this one.
  return best(x, {k, axis, op.flag("largest", true)});
}

Expr true_coordinates(const Expr& mask) {
  ir::Builder& builder = mask.builder();
  const int64_t most = std::clamp<int64_t>(mask.size().range().high, 1, ir::longest_axis);
  const Extent found = Extent::symbol({0, most}, "found");
  return {builder, builder.insert(ir::NonZero{}, {mask.value()}, {found}).result()};
}

Expr nonzero(Op& op) {
  const Expr x = op.input(0);
  const Expr mask = x.dtype() == DType::string ? ~equal(x, zero_like(x)) : cast(x, DType::boolean);
  if (mask.rank() > 0) return true_coordinates(mask);
  return slice(true_coordinates(reshape(mask, {1})), 0, 0, 0);
}

Expr compress(Op& op) {
  const Expr x = op.input(0);
  require_rank(op.input(1), 1, "the condition");
  const Expr positions = true_positions(op.input(1));
  if (op.has("axis")) return gather(x, x.axis(op.integer("axis")), {positions});
  return gather(reshape(x, {x.size()}), 0, {positions});
}

// Unique ----------------------------------------------------------------------------------------

// The positions that sort a vector. Equal elements keep their order.
Expr sorting_order(const Expr& keys) { return best(keys, {keys.extent(0), 0, false})[1]; }

// The positions that sort a matrix's rows, by one stable sort for each column from the last.
Expr row_order(const Expr& rows) {
  const Extent& width = rows.extent(1);
  if (width == 1) return sorting_order(index(rows, 1, 0));
  const auto sort_column = [&](const Extent& i, const Exprs& order) {
    const Expr keys = gather(index(rows, 1, width - 1 - i), 0, order);
    return Exprs{gather(order[0], 0, {sorting_order(keys)})};
  };
  return repeat(rows.builder(), width, {iota(rows.builder(), rows.extent(0))}, sort_column)[0];
}

// The vector whose element permutation[i] is values[i].
Expr unpermute(const Expr& values, const Expr& permutation) {
  return scatter(values, 0, {permutation}, values);
}

// Whether each row is the first, or differs from the one before. NaNs count as equal.
Expr starts_of_runs(const Expr& rows) {
  const Expr position = iota(rows.builder(), rows.extent(0));
  const Expr previous = gather(rows, 0, {maximum(position - 1, 0)});
  const Expr differs = ~equal(rows, previous) & (equal(rows, rows) | equal(previous, previous));
  return equal(position, 0) | squeeze(reduce(differs, Combine::max, {1}), {1});
}

// Numbers that are in the same order as the elements.
Expr as_sortable(const Expr& x) {
  if (x.dtype() == DType::string) return make(ir::Strings{ir::StringFunction::rank}, {x});
  return x.dtype() == DType::boolean ? cast(x, DType::u8) : x;
}

Exprs unique(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = op.has("axis") ? op.input(0) : reshape(op.input(0), {op.input(0).size()});
  const int64_t axis = x.axis(op.integer("axis", 0));
  const Expr items = move_axis(as_sortable(x), axis, 0);
  const Expr rows = reshape(items, {x.extent(axis), product(extents_between(items, 1, x.rank()))});

  const Expr order = row_order(rows);
  const Expr is_start = starts_of_runs(gather(rows, 0, {order}));
  Expr firsts = gather(order, 0, {true_positions(is_start)});
  Expr groups = unpermute(make(ir::Cumulative{}, {cast(is_start, DType::i64)}) - 1, order);
  if (!op.flag("sorted", true)) {
    const Expr by_arrival = sorting_order(firsts);
    firsts = gather(firsts, 0, {by_arrival});
    groups = gather(unpermute(iota(builder, firsts.extent(0)), by_arrival), 0, {groups});
  }
  const Expr counts = scatter(full(builder, DType::i64, firsts.shape(), 0), 0, {groups},
                              scalar(builder, DType::i64, 1), Combine::add);
  return {gather(x, axis, {firsts}), firsts, groups, counts};
}

}  // namespace

Expr true_positions(const Expr& mask) { return index(true_coordinates(mask), 0, 0); }

std::span<const Operator> search_operators() {
  static constexpr Operator table[] = {
      {"ArgMax", 1, extreme_position<Combine::max>},
      {"ArgMin", 1, extreme_position<Combine::min>},
      {"Compress", 9, compress},
      {"NonZero", 9, nonzero},
      {"TopK", 1, top_k},
      {"Unique", 11, unique},
  };
  return table;
}

}  // namespace ringlet::onnx
