// The attention operators of ONNX Runtime's com.microsoft domain.
#include "onnx/control_flow.hpp"
#include "onnx/ops/heads.hpp"
#include "onnx/ops/network.hpp"
#include "onnx/ops/sliding.hpp"

namespace ringlet::onnx {
namespace {

// In this domain a scale of zero stands for the usual one.
std::optional<double> fused_scale(const Op& op) {
  const double scale = op.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

void refuse_feature(bool is_used, std::string_view feature) {
  if (is_used) fail(ErrorKind::unsupported, "{} is not supported", feature);
}

// Attention and MultiHeadAttention ---------------------------------------------------------------

// Which keys a padding mask keeps. It is either the mask itself, or where each sequence ends and
// then, perhaps, where each starts.
Expr unpadded_keys(const Expr& mask, const Shape& scores) {
  ir::Builder& builder = mask.builder();
  const Extent& batch = scores[0];
  refuse_feature(mask.rank() > 3, "a mask of more than three axes");
  if (mask.rank() == 3) {
    return unsqueeze(require_shape(mask, {batch, scores[2], scores[3]}, "the mask"), {1}) > 0;
  }
  if (mask.rank() == 2) return unsqueeze(broadcast_to(mask, {batch, scores[3]}), {1, 2}) > 0;
  const Extent& count = mask.extent(0);
  builder.require(either(equal(count, batch), equal(count, 2 * batch)), "the mask has ", count,
                  " positions for a batch of ", batch);
  const Expr bounds = pad(cast(mask, DType::i64), {0}, {2 * batch - count});
  const Expr key = iota(builder, scores[3]);
  return (key < along(slice(bounds, 0, 0, batch), 0, 4)) &
         (key >= along(slice(bounds, 0, batch, batch), 0, 4));
}

Expr masked_scores(const Op& op, const Heads& heads, const Expr& mask, const Expr& bias,
                   const Extent& past) {
  Expr scores = heads.scores(fused_scale(op));
  const Shape shape = scores.shape();
  const double penalty = op.real("mask_filter_value", -10000);
  if (bias) scores = scores + broadcast_to(widen(bias), shape);
  if (mask) scores = scores + select(unpadded_keys(mask, shape), zero_like(scores), penalty);
  if (!op.flag("unidirectional")) return scores;
  // A lone query is the newest, even if its keys came whole rather than as a past.
  const Extent first = select(equal(shape[2], 1), shape[3], past);
  const Expr is_visible =
      iota(op.builder(), shape[3]) <= iota(op.builder(), shape[2], 0, 2) + first;
  return select(is_visible, scores, -infinity);
}

Expr attend(const Heads& heads, const Expr& scores) {
  return merge_heads(heads.mix(make(ir::Softmax{3}, {scores})));
}

Exprs projecting_attention(Op& op) {
  refuse_feature(op.flag("do_rotary"), "do_rotary");
  refuse_feature(op.flag("past_present_share_buffer"), "past_present_share_buffer");
  op.ignore("rotary_embedding_dim");
  const int64_t count = count_attribute(op, "num_heads");
  Expr all = matmul(ranked_input(op, 0, 3, "the input"), ranked_input(op, 1, 2, "the weights"));
  if (op.has_input(2)) all = all + require_shape(op.input(2), {all.extent(2)}, "the bias");
  const Shape widths =
      op.has("qkv_hidden_sizes")
          ? ir::shape_of(sizes_attribute(op, "qkv_hidden_sizes", 3, 1))
          : Shape(3, equal_part(op.builder(), all.extent(2), 3, "the width of the weights"));
  op.builder().require(equal(widths[0] + widths[1] + widths[2], all.extent(2)), "the widths ",
                       widths, " do not add up to ", all.extent(2));
  Heads heads = Heads::checked(split_heads(slice(all, 2, 0, widths[0]), count),
                               split_heads(slice(all, 2, widths[0], widths[1]), count),
                               split_heads(slice(all, 2, widths[0] + widths[1], widths[2]), count));
  Extent past_length = 0;
  if (op.has_input(4)) {
    const Expr past = ranked_input(op, 4, 5, "the past");
    op.builder().require(equal(past.extent(0), 2), "the past must hold keys and values");
    heads = heads.after(index(past, 0, 0), index(past, 0, 1));
    past_length = past.extent(3);
  }
  const Expr y = attend(
      heads, masked_scores(op, heads, op.optional_input(3), op.optional_input(5), past_length));
  return {y, op.wants_output(1) ? ir::stack({heads.key, heads.value}, 0) : Expr()};
}

// Queries, keys and values come apart or packed together. Keys and values may also come as a cache,
// to which the bias has been added already.
Heads multi_head_inputs(const Op& op) {
  const int64_t count = count_attribute(op, "num_heads");
  Exprs parts;
  for (size_t input = 0; parts.size() < 3; ++input) {
    const Expr x = real_input(op, input);
    if (x.rank() != 5) {
      parts.push_back(x);
      continue;
    }
    const auto packed = static_cast<int64_t>(3 - parts.size());
    require_shape(x, {x.extent(0), x.extent(1), count, packed, x.extent(4)}, "a packed input");
    for (int64_t i = 0; i < packed; ++i) parts.push_back(flattened_from(index(x, 3, i), 2));
  }
  const auto width = [&](const Expr& x) {
    return x.rank() == 4 ? count * x.extent(3) : x.extent(2);
  };
  const Extent total = width(parts[0]) + width(parts[1]) + width(parts[2]);
  const Expr bias = op.has_input(3) ? require_shape(op.input(3), {total}, "the bias") : Expr();
  Extent offset = 0;
  for (Expr& part : parts) {
    const Extent start = std::exchange(offset, offset + width(part));
    if (part.rank() == 4) continue;
    part = split_heads(bias ? part + slice(bias, 0, start, width(part)) : part, count);
  }
  return Heads::checked(parts[0], parts[1], parts[2]);
}

Exprs multi_head_attention(Op& op) {
  refuse_feature(op.has_input(8) || op.has_input(9), "a cache that is shared or indirect");
  Heads heads = multi_head_inputs(op);
  const bool has_past = op.has_input(6) || op.has_input(7);
  if (has_past) heads = heads.after(op.input(6), op.input(7));
  const Expr scores = masked_scores(op, heads, op.optional_input(4), op.optional_input(5),
                                    has_past ? op.input(6).extent(2) : 0);
  return {attend(heads, scores), heads.key, heads.value, cast(scores, heads.query.dtype())};
}

// Rotation ---------------------------------------------------------------------------------------

// The cosines and sines are inputs `first` and the next. The positions are [batch or 1, length].
Expr rotate_at(const Op& op, const Expr& x, const Expr& positions, size_t first,
               bool is_interleaved) {
  require_all(positions >= 0, "a position is negative");
  return rotate_pairs(x, gather(op.input(first), 0, {positions}),
                      gather(op.input(first + 1), 0, {positions}), is_interleaved);
}

Expr fused_rotary_embedding(Op& op) {
  refuse_feature(op.flag("is_packed_batching"), "is_packed_batching");
  refuse_feature(op.real("scale", 1) != 1, "a scale");
  const Expr input = real_input(op, 0);
  const Extent width = 2 * ranked_input(op, 2, 2, "the cache").extent(1);
  const int64_t declared_heads = op.integer("num_heads", 0);
  const int64_t declared_width = op.integer("rotary_embedding_dim", 0);
  Expr x = input;
  if (input.rank() != 4) {
    x = split_heads(input, declared_heads > 0 ? declared_heads
                                              : equal_part(op.builder(), input.extent(-1), width,
                                                           "the hidden size"));
  }
  op.builder().require(equal(width, declared_width > 0 ? declared_width : x.extent(3)),
                       "the cache does not have one angle for each rotated pair");
  Expr positions = cast(index_input(op, 1), DType::i64);
  if (positions.rank() < 2)
    positions = iota(op.builder(), x.extent(2), 1, 2) + as_scalar(positions);
  const Expr y = rotate_at(op, x, positions, 2, op.flag("interleaved"));
  return reshape(input.rank() == 4 ? y : merge_heads(y), input.shape());
}

// GroupQueryAttention ----------------------------------------------------------------------------

Heads group_query_inputs(const Op& op) {
  const int64_t queries = count_attribute(op, "num_heads");
  const int64_t groups = count_attribute(op, "kv_num_heads");
  if (op.has_input(1)) {
    const Expr query = split_heads(real_input(op, 0), queries);
    const Shape shape{query.extent(0), groups, query.extent(2), query.extent(3)};
    return {query, require_shape(split_heads(op.input(1), groups), shape, "K"),
            require_shape(split_heads(op.input(2), groups), shape, "V")};
  }
  const Expr all = split_heads(real_input(op, 0), queries + 2 * groups);
  return {slice(all, 1, 0, queries), slice(all, 1, queries, groups),
          slice(all, 1, queries + groups, groups)};
}

// The caches of keys and of values. Each sequence has the `kept` [batch, 1] first rows of its past,
// then the new rows, and then zeros up to a length of at least `total`.
Exprs updated_caches(const Op& op, const Heads& heads, const Expr& kept, const Extent& total) {
  ir::Builder& builder = op.builder();
  const Shape& added = heads.key.shape();
  const auto with_rows = [&](const Extent& rows) {
    return Shape{added[0], added[1], rows, added[3]};
  };
  const Extent held = op.has_input(3) ? op.input(3).extent(2) : 0;
  const auto past = [&](size_t input) {
    if (!op.has_input(3)) return full(builder, heads.key.dtype(), with_rows(0), 0);
    return require_cache_shape(op.input(input), with_rows(held), "the past");
  };
  const Exprs pasts{past(3), past(4)};
  const auto update_both = [&](const auto& update) {
    const ir::Reshape present{with_rows(max(total, held))};
    return Exprs{make(present, {update(pasts[0], heads.key)}),
                 make(present, {update(pasts[1], heads.value)})};
  };
  const Arm append = [&] {
    return update_both([](const Expr& old, const Expr& x) { return ir::concat({old, x}, 2); });
  };
  const Arm overwrite = [&] {
    require_all((kept >= 0) & (kept <= held), "seqlens_k does not fit the past");
    const Expr is_kept = iota(builder, held, 0, 2) < along(kept, 0, 4);
    const Exprs rows{iota(builder, added[0], 0, 3), iota(builder, added[1], 1, 3),
                     along(kept, 0, 3) + iota(builder, added[2])};
    return update_both([&](const Expr& old, const Expr& x) {
      const Extents spare{0, 0, max(total - held, 0), 0};
      return scatter(pad(select(is_kept, old, 0), Extents(4, 0), spare), 0, rows, x);
    });
  };
  const Extent keeps_all = as_extent(reduce(equal(kept, held), Combine::min, {0}));
  return build_if(builder, both(keeps_all, equal(total, held + added[2])), append, overwrite);
}

// For a first prompt, position_ids says only where to start.
Expr given_positions(const Op& op, const Extent& length, const Extent& is_first) {
  ir::Builder& builder = op.builder();
  const Expr given = ranked_input(op, 9, 2, "position_ids");
  builder.require(both(less(0, given.size()), less_equal(length, given.extent(1))),
                  "position_ids has shape ", given.shape(), " for ", length, " tokens");
  const Expr counted = slice(slice(given, 0, 0, 1), 1, 0, 1) + iota(builder, length);
  return select(scalar_of(builder, is_first, DType::boolean), counted, slice(given, 1, 0, length));
}

// A sink is one more score in each row, which takes weight but has no value.
Expr weights_beside_sinks(const Op& op, const Expr& scores) {
  const bool is_smooth = op.integer("smooth_softmax", 0) == 1;
  if (!is_smooth && !op.has_input(11)) return make(ir::Softmax{3}, {scores});
  const Expr sinks =
      op.has_input(11) ? per_channel(widen(op.input(11)), scores, "head_sink") : zero_like(scores);
  const Expr column = broadcast_to(sinks, joined(extents_between(scores, 0, 3), {1}));
  return slice(make(ir::Softmax{3}, {ir::concat({scores, column}, 3)}), 3, 0, scores.extent(3));
}

// Each query sees the keys up to its `last` [batch, length]. Taking the queries a block at a time
// skips the keys that a whole block cannot see, and keeps the scores from growing quadratically.
Expr attend_in_blocks(const Op& op, const Heads& heads, const Expr& last) {
  constexpr int64_t most_queries = 64;
  ir::Builder& builder = op.builder();
  const Shape all = joined(extents_between(heads.query, 0, 3), {heads.key.extent(2)});
  const Extent blocks = ceil_div(all[2], most_queries);
  const Extent height = clamp(ceil_div(all[2], blocks), 0, most_queries);
  const int64_t window = op.integer("local_window_size", -1);
  const auto attend_block = [&](const Extent& block, const Exprs& /*carried*/) {
    const Expr rows = minimum(iota(builder, height) + block * height, all[2] - 1);
    const Expr limits = unsqueeze(gather(last, 1, {rows}), {1, 3});
    const Extent seen = min(max(as_extent(reduce(limits, Combine::max, {0, 2})) + 1, 0), all[3]);
    const Heads part{gather(heads.query, 2, {rows}), slice(heads.key, 2, 0, seen),
                     slice(heads.value, 2, 0, seen)};
    Expr scores = soft_capped(op, part.scores(fused_scale(op)));
    if (op.has_input(10)) {
      scores =
          scores + widen(gather(slice(broadcast_to(op.input(10), all), 3, 0, seen), 2, {rows}));
    }
    const Expr age = limits - iota(builder, seen);
    const Expr is_visible = window > 0 ? (age >= 0) & (age < window) : age >= 0;
    const Expr weights = weights_beside_sinks(op, select(is_visible, scores, -infinity));
    return Exprs{move_axis(part.mix(weights), 1, 2)};
  };
  const Expr stacked = move_axis(repeat(builder, blocks, {}, attend_block)[0], 0, 1);
  const Shape padded{all[0], blocks * height, all[1] * heads.value.extent(3)};
  return slice(reshape(stacked, padded), 1, 0, all[2]);
}

void refuse_group_query_features(const Op& op) {
  for (size_t input = 12; input < op.input_count(); ++input) {
    refuse_feature(op.has_input(input), fmt::format("input {}", input));
  }
  refuse_feature(op.flag("sliding_window_cache"), "sliding_window_cache");
  refuse_feature(op.flag("qk_output") && op.wants_output(3), "qk_output");
  op.choice("k_quant_type", {"NONE"});
  op.choice("v_quant_type", {"NONE"});
  for (const char* idle :
       {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) {
    op.ignore(idle);
  }
}

Exprs group_query_attention(Op& op) {
  refuse_group_query_features(op);
  ir::Builder& builder = op.builder();
  Heads heads = group_query_inputs(op);
  const Extent length = heads.query.extent(2);
  const Extent stated_total = op.extent(6);
  builder.require(less_equal(length, stated_total), "total_sequence_length is ", stated_total,
                  ", but there are ", length, " new tokens");
  const Extent total = max(stated_total, 0);
  const Expr ends = reshape(cast(op.input(5), DType::i64), {heads.query.extent(0), 1}) + 1;
  require_all((ends > 0) & (ends <= total), "seqlens_k does not fit total_sequence_length");
  // A first prompt may be padded on the right, and has no past whatever the cache holds.
  const Expr kept = (ends - length) * less(length, total);
  const Expr positions = kept + iota(builder, length);

  const bool is_interleaved = op.flag("rotary_interleaved");
  if (op.flag("do_rotary")) {
    const Expr angles =
        op.has_input(9) ? given_positions(op, length, equal(length, total)) : positions;
    heads.query = rotate_at(op, heads.query, angles, 7, is_interleaved);
    heads.key = rotate_at(op, heads.key, angles, 7, is_interleaved);
  }
  const Exprs caches = updated_caches(op, heads, kept, total);
  const Expr last = op.flag("causal", true) ? minimum(positions, ends - 1)
                                            : broadcast_to(ends - 1, positions.shape());
  const Heads cached{heads.query, slice(caches[0], 2, 0, total), slice(caches[1], 2, 0, total)};
  return {attend_in_blocks(op, cached, last), caches[0], caches[1]};
}

}  // namespace

std::span<const Operator> fused_attention_operators() {
  static constexpr Operator table[] = {
      {"Attention", 1, projecting_attention, "com.microsoft"},
      {"GroupQueryAttention", 1, group_query_attention, "com.microsoft"},
      {"MultiHeadAttention", 1, multi_head_attention, "com.microsoft"},
      {"RotaryEmbedding", 1, fused_rotary_embedding, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
