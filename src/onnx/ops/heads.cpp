#include "onnx/ops/heads.hpp"

#include "onnx/ops/network.hpp"

namespace ringlet::onnx {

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

Expr require_cache_shape(const Expr& x, const Shape& shape, std::string_view what) {
  require_shape(x, shape, what);
  return make(ir::Slice{Extents(shape.size(), 0), Extents(shape.size(), 1), shape}, {x});
}

Expr after_past(const Expr& past, const Expr& x) {
  const Shape shape{x.extent(0), x.extent(1), past.extent(2), x.extent(3)};
  return ir::concat({require_cache_shape(past, shape, "the past"), x}, 2);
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

Heads Heads::checked(const Expr& query, const Expr& key, const Expr& value) {
  for (const Expr& each : {query, key, value}) require_rank(each, 4, "each of Q, K and V");
  const Shape cache{query.extent(0), key.extent(1), key.extent(2)};
  return {query, require_cache_shape(key, joined(cache, {query.extent(3)}), "K"),
          require_cache_shape(value, joined(cache, {value.extent(3)}), "V")};
}

Heads Heads::after(const Expr& past_key, const Expr& past_value) const {
  const Shape shape{value.extent(0), value.extent(1), past_key.extent(2), value.extent(3)};
  return checked(query, after_past(past_key, key),
                 after_past(require_cache_shape(past_value, shape, "the past"), value));
}

Expr Heads::scores(std::optional<double> scale) const {
  const Expr products = grouped_product(widen(query), move_axis(widen(key), 2, 3));
  return scale ? products * *scale : scaled_by_width(products, key.extent(3));
}

Expr Heads::mix(const Expr& weights) const {
  const Expr values = widen(value);
  return cast(grouped_product(cast(weights, values.dtype()), values), query.dtype());
}

Expr soft_capped(const Op& op, const Expr& scores) {
  const double cap = op.real("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

}  // namespace ringlet::onnx
