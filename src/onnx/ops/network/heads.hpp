// The parts that every form of attention is made of. Heads are [batch, heads, length, width].
#pragma once

#include "onnx/import/op.hpp"

namespace ringlet::onnx {

// Between that layout and [batch, length, heads * width].
Expr split_heads(const Expr& x, const Extent& heads);
Expr merge_heads(const Expr& x);

// Multiplies [batch, heads, rows, K] by [batch, groups, K, N], where neighbouring heads share a
// group. Their rows are stacked, so the shared operand is read once and never repeated.
Expr grouped_product(const Expr& a, const Expr& b);

// Divides by the square root of the width.
Expr scaled_by_width(const Expr& x, const Extent& width);

// Turns pairs of the leading features through angles whose cosines and sines are
// [batch, length, pairs]. A pair is two neighbours, or else one feature from each half.
Expr rotate_pairs(const Expr& x, const Expr& cosines, const Expr& sines, bool is_interleaved);

// The same at positions [batch or 1, length], given a row of cosines and of sines for each
// position.
Expr rotate_at(const Expr& x, const Expr& positions, const Expr& cosines, const Expr& sines,
               bool is_interleaved);

// How the products of queries and keys become scores, in order. Any array may be absent.
struct Scoring {
  std::optional<double> scale;  // Or else the usual factor.
  double softcap = 0;           // If positive, it bounds the scores smoothly.
  Exprs biases;                 // Each broadcasts to [batch, heads, queries, keys].
  // A query sees the keys from `begin` to before `end`. Each broadcasts to [batch, queries].
  Expr begin, end;
  Expr sinks;  // For each head, one more score, which takes weight but has no value.
};

struct Heads {
  Expr query, key, value;

  static Heads checked(const Expr& query, const Expr& key, const Expr& value);
  Heads after(const Expr& past_key, const Expr& past_value) const;

  // The sums of the values, weighted by the softmax of the scores, in the type of the query.
  Expr attend(const Scoring& scoring) const;

  // Its two ends, for an operator that shows or changes what lies between them. The scores are in
  // at least f32, and have no sinks.
  Shape score_shape() const;
  Expr scores(const Scoring& scoring) const;
  Expr mix(const Expr& weights) const;
};

// Whether each query sees each key, by the bounds alone: [batch or 1, 1, queries or 1, keys].
Expr seen_keys(const Scoring& scoring, const Extent& keys);

}  // namespace ringlet::onnx
