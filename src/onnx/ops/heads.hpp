// The parts that every form of attention is made of. Heads are [batch, heads, length, width].
#pragma once

#include "onnx/op.hpp"

namespace ringlet::onnx {

// Between that layout and [batch, length, heads * width].
Expr split_heads(const Expr& x, const Extent& heads);
Expr merge_heads(const Expr& x);

// Multiplies [batch, heads, rows, K] by [batch, groups, K, N], where neighbouring heads share a
// group. Their rows are stacked, so the shared operand is read once and never repeated.
Expr grouped_product(const Expr& a, const Expr& b);

// Divides by the square root of the width.
Expr scaled_by_width(const Expr& x, const Extent& width);

// As require_shape(), but by a view that leaves any spare room in a cache where it is.
Expr require_cache_shape(const Expr& x, const Shape& shape, std::string_view what);

// Appends new keys or values to a cache.
Expr after_past(const Expr& past, const Expr& x);

// Turns pairs of the leading features through angles whose cosines and sines are
// [batch, length, pairs]. A pair is two neighbours, or else one feature from each half.
Expr rotate_pairs(const Expr& x, const Expr& cosines, const Expr& sines, bool is_interleaved);

struct Heads {
  Expr query, key, value;

  static Heads checked(const Expr& query, const Expr& key, const Expr& value);
  Heads after(const Expr& past_key, const Expr& past_value) const;

  // The products of queries and keys, in at least f32, times `scale` or else the usual factor.
  Expr scores(std::optional<double> scale) const;
  // The weighted sums of the values, in the type of the query.
  Expr mix(const Expr& weights) const;
};

// Bounds the scores smoothly by the softcap attribute, if that is positive.
Expr soft_capped(const Op& op, const Expr& scores);

}  // namespace ringlet::onnx
