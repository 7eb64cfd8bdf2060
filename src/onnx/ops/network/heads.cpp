#include "onnx/ops/network/heads.hpp"

#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

// The same tensor, whose extents are known to equal these. Unlike a reshape, this view suits a KV
// cache's strides.
Expr respelt(const Expr& x, const Shape& shape) {
  return make(ir::Slice{Extents(shape.size(), 0), Extents(shape.size(), 1), shape}, {x});
}

// A bound, as [batch or 1, ones..., queries or 1, 1].
Expr bound_column(const Expr& bound, int64_t rank) {
  Shape shape(rank, 1);
  if (bound.rank() > 0) shape[rank - 2] = bound.extent(-1);
  if (bound.rank() > 1) shape[0] = bound.extent(0);
  return reshape(bound, shape);
}

// Writes the formula of an attention's scores, and lists the operands that it reads.
class ScoreFormula {
 public:
  explicit ScoreFormula(DType dtype) : dtype_(dtype), last_(formula.operand(0, dtype)) {}

  void then(ScalarOp op) { last_ = formula.append({op, dtype_, {last_}}); }
  void then(ScalarOp op, double number) {
    last_ = formula.append({op, dtype_, {last_, formula.constant(dtype_, number)}});
  }
  void then(ScalarOp op, const Expr& x) {
    operands.push_back(cast(x, dtype_));
    last_ = formula.append({op, dtype_, {last_, formula.operand(std::ssize(operands), dtype_)}});
  }

  ir::Formula formula;
  Exprs operands;

 private:
  DType dtype_;
  int32_t last_;
};

}  // namespace

Expr split_heads(const Expr& x, const Extent& heads) {
  require_rank(x, 3, "an input with packed heads");
  const Extent width = equal_part(x.builder(), x.extent(2), heads, "the hidden size");
  return move_axis(reshape(x, {x.extent(0), x.extent(1), heads, width}), 2, 1);
}

Expr merge_heads(const Expr& x) { return flattened_from(move_axis(x, 1, 2), 2); }

Expr grouped_product(const Expr& a, const Expr& b) {
  const Extent sharing = equal_part(a.builder(), a.extent(1), b.extent(1), "the number of heads");
  const Expr stacked = reshape(a, {a.extent(0), b.extent(1), sharing * a.extent(2), a.extent(3)});
  return reshape(matmul(stacked, b), {a.extent(0), a.extent(1), a.extent(2), b.extent(3)});
}

Expr scaled_by_width(const Expr& x, const Extent& width) {
  return x * (1 / sqrt(scalar_of(x.builder(), width, x.dtype())));
}

// Each feature becomes itself times the cosine, plus or minus its partner times the sine. The
// partners are a reversed view, so this is a single map.
Expr rotate_pairs(const Expr& x, const Expr& cosines, const Expr& sines, bool is_interleaved) {
  ir::Builder& builder = x.builder();
  const Extent& count = cosines.extent(-1);
  builder.require(less_equal(2 * count, x.extent(3)), "cannot rotate ", count, " pairs of ",
                  x.extent(3), " features");
  const int64_t pair_axis = is_interleaved ? 4 : 3;
  const auto spread = [&](const Expr& given) {
    require_rank(given, 3, "the cache for these positions");
    const Expr table = require_shape(given, {given.extent(0), given.extent(1), count}, "the cache");
    return unsqueeze(broadcast_to(widen(table), {x.extent(0), x.extent(2), count}), {1, pair_axis});
  };
  const Shape outer = extents_between(x, 0, 3);
  const Expr pairs = reshape(widen(slice(x, 3, 0, 2 * count)),
                             joined(outer, is_interleaved ? Shape{count, 2} : Shape{2, count}));
  const Expr signs = cast(along(vector_of(builder, {-1, 1}), pair_axis, 5), pairs.dtype());
  const Expr turned = pairs * spread(cosines) + reverse(pairs, pair_axis) * (spread(sines) * signs);
  const Expr rest = slice(x, 3, 2 * count, x.extent(3) - 2 * count);
  return reshape(ir::concat({flattened_from(cast(turned, x.dtype()), 3), rest}, 3), x.shape());
}

Expr rotate_at(const Expr& x, const Expr& positions, const Expr& cosines, const Expr& sines,
               bool is_interleaved) {
  require_all(positions >= 0, "a position is negative");
  return rotate_pairs(x, gather(cosines, 0, {positions}), gather(sines, 0, {positions}),
                      is_interleaved);
}

Heads Heads::checked(const Expr& query, const Expr& key, const Expr& value) {
  for (const Expr& each : {query, key, value}) require_rank(each, 4, "each of Q, K and V");
  const Shape keys{query.extent(0), key.extent(1), key.extent(2), query.extent(3)};
  const Shape values{keys[0], keys[1], keys[2], value.extent(3)};
  require_shape(key, keys, "K");
  require_shape(value, values, "V");
  return {query, respelt(key, keys), respelt(value, values)};
}

// No view comes before or after the concat, so a cache stays where it is, however it is declared.
Heads Heads::after(const Expr& past_key, const Expr& past_value) const {
  const auto appended = [&](const Expr& past, const Expr& x) {
    require_shape(past, {x.extent(0), x.extent(1), past_key.extent(2), x.extent(3)}, "the past");
    return ir::concat({past, x}, 2);
  };
  return {query, appended(past_key, key), appended(past_value, value)};
}

// The attention's axes are [batch, groups, heads of a group, queries, width].
Expr Heads::attend(const Scoring& scoring) const {
  ir::Builder& builder = query.builder();
  const Expr queries = widen(query);
  const DType dtype = queries.dtype();
  const Extent& groups = key.extent(1);
  const Extent sharing = equal_part(builder, query.extent(1), groups, "the number of heads");
  const auto grouped = [&](const Expr& x) {
    return reshape(x, {x.extent(0), groups, sharing, x.extent(2), x.extent(3)});
  };
  const auto shared = [&](const Expr& x, const Extent& width) {
    const Shape shape{query.extent(0), groups, key.extent(2), width};
    return move_axis(make(ir::Broadcast{joined({1}, shape)}, {respelt(cast(x, dtype), shape)}), 0,
                     2);
  };

  ScoreFormula scores(dtype);
  const Expr usual = scaled_by_width(scalar(builder, dtype, 1), query.extent(3));
  const std::optional<double> scale = scoring.scale ? scoring.scale : constant_number(usual);
  scale ? scores.then(ScalarOp::mul, *scale) : scores.then(ScalarOp::mul, usual);
  if (scoring.softcap > 0) {
    scores.then(ScalarOp::div, scoring.softcap);
    scores.then(ScalarOp::tanh);
    scores.then(ScalarOp::mul, scoring.softcap);
  }
  for (const Expr& bias : scoring.biases) {
    scores.then(ScalarOp::add, grouped(broadcast_to(cast(bias, dtype), score_shape())));
  }

  const ir::Attention op{.scores = scores.formula,
                         .is_bounded = scoring.begin || scoring.end,
                         .has_sinks = static_cast<bool>(scoring.sinks)};
  Exprs operands{grouped(queries), move_axis(shared(key, query.extent(3)), 3, 4),
                 shared(value, value.extent(3))};
  operands.insert(operands.end(), scores.operands.begin(), scores.operands.end());
  if (op.is_bounded) {
    operands.push_back(scoring.begin ? bound_column(scoring.begin, 5) : scalar_of(builder, 0));
    operands.push_back(scoring.end ? bound_column(scoring.end, 5) : scalar_of(builder, INT64_MAX));
  }
  if (op.has_sinks)
    operands.push_back(reshape(cast(scoring.sinks, dtype), {groups, sharing, 1, 1}));
  const Shape shape{query.extent(0), query.extent(1), query.extent(2), value.extent(3)};
  return cast(reshape(make(op, operands), shape), query.dtype());
}

Shape Heads::score_shape() const { return joined(extents_between(query, 0, 3), {key.extent(2)}); }

Expr Heads::scores(const Scoring& scoring) const {
  const Expr products = grouped_product(widen(query), move_axis(widen(key), 2, 3));
  Expr x = scoring.scale ? products * *scoring.scale : scaled_by_width(products, key.extent(3));
  if (scoring.softcap > 0) x = tanh(x / scoring.softcap) * scoring.softcap;
  for (const Expr& bias : scoring.biases) x = x + broadcast_to(cast(bias, x.dtype()), x.shape());
  return scoring.begin || scoring.end ? select(seen_keys(scoring, key.extent(2)), x, -infinity) : x;
}

Expr Heads::mix(const Expr& weights) const {
  const Expr values = widen(value);
  return cast(grouped_product(cast(weights, values.dtype()), values), query.dtype());
}

Expr seen_keys(const Scoring& scoring, const Extent& keys) {
  const Expr key = iota((scoring.end ? scoring.end : scoring.begin).builder(), keys);
  if (!scoring.end) return key >= bound_column(scoring.begin, 4);
  const Expr is_before_end = key < bound_column(scoring.end, 4);
  return scoring.begin ? is_before_end & (key >= bound_column(scoring.begin, 4)) : is_before_end;
}

}  // namespace ringlet::onnx
