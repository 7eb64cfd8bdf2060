// Attention in its several forms, and the rotary embedding that goes with it.
#include "onnx/importer.hpp"
#include "onnx/ops/heads.hpp"
#include "onnx/ops/network.hpp"

namespace ringlet::onnx {
namespace {

std::optional<double> given_scale(const Op& op) {
  return op.has("scale") ? std::optional(op.real("scale")) : std::nullopt;
}

// Attention --------------------------------------------------------------------------------------

// Which keys each query may see by their positions alone, or false if it may see them all.
Expr visible_keys(const Op& op, const Shape& scores) {
  ir::Builder& builder = op.builder();
  const Expr key = iota(builder, scores[3]);
  Expr query = iota(builder, scores[2], 0, 2);
  Expr visible;
  const auto only = [&](const Expr& these) { visible = visible ? visible & these : these; };
  if (op.has_input(6)) {
    const Expr lengths = along(require_shape(op.input(6), {scores[0]}, "nonpad_kv_seqlen"), 0, 4);
    only(key < lengths);
    query = query + (lengths - scores[2]);
  } else if (op.has_input(4)) {
    query = query + op.input(4).extent(2);
  }
  const int64_t left = op.integer("left_window_size", -1);
  const int64_t right = op.integer("right_window_size", -1);
  if (left < -1 || right < -1) fail(ErrorKind::invalid_model, "a window's size is below -1");
  if (op.flag("is_causal")) only(key <= query);
  if (left >= 0) only(query - key <= left);
  if (right >= 0) only(key - query <= right);
  return visible;
}

// What to add to the scores, or false for nothing.
Expr attention_bias(const Op& op, const Expr& scores) {
  Expr bias;
  const Expr zero = zero_like(scores);
  if (const Expr mask = op.optional_input(3)) {
    bias =
        mask.dtype() == DType::boolean ? select(mask, zero, -infinity) : cast(mask, zero.dtype());
    if (bias.rank() > 0) {
      Extents missing(bias.rank(), 0);
      missing.back() = max(scores.extent(3) - bias.extent(-1), 0);
      bias = pad(bias, Extents(bias.rank(), 0), missing, -infinity);
    }
    broadcast_to(bias, scores.shape());  // Checks that it does.
  }
  const Expr visible = visible_keys(op, scores.shape());
  return visible ? select(visible, bias ? bias : zero, -infinity) : bias;
}

Exprs attention(Op& op) {
  const bool is_packed = op.input(0).rank() == 3;
  const auto input = [&](size_t index, std::string_view heads) {
    op.ignore(heads);
    const Expr x = real_input(op, index);
    return is_packed ? split_heads(x, count_attribute(op, heads)) : x;
  };
  if (op.has_input(4) != op.has_input(5) || (op.has_input(4) && op.has_input(6))) {
    fail(ErrorKind::invalid_model, "past_key needs past_value, and excludes nonpad_kv_seqlen");
  }
  Heads heads =
      Heads::checked(input(0, "q_num_heads"), input(1, "kv_num_heads"), input(2, "kv_num_heads"));
  if (op.has_input(4)) heads = heads.after(op.input(4), op.input(5));

  const Expr scores = heads.scores(given_scale(op));
  const Expr capped = soft_capped(op, scores);
  const Expr bias = attention_bias(op, scores);
  const Expr biased = bias ? capped + broadcast_to(bias, scores.shape()) : capped;
  const bool wants_double = op.dtype("softmax_precision", DType::f32) == DType::f64;
  const Expr weights = make(ir::Softmax{3}, {wants_double ? cast(biased, DType::f64) : biased});
  // A query that sees no key gives zeros. Causality alone leaves each query the first key.
  const bool may_see_nothing = op.has_input(3) || op.has_input(6) || op.has("left_window_size");
  const auto guarded = [&](const Expr& rows) {
    if (!bias || !may_see_nothing) return rows;
    const Expr best = bias.rank() > 0 ? reduce(bias, Combine::max, {-1}) : bias;
    return select(equal(best, -infinity), 0, rows);
  };
  const DType dtype = heads.query.dtype();
  const Expr y = guarded(heads.mix(weights));

  const int64_t stage = op.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail(ErrorKind::invalid_model, "qk_matmul_output_mode is {}", stage);
  const Exprs stages{scores, capped, biased, guarded(weights)};
  return {is_packed ? merge_heads(y) : y, heads.key, heads.value, cast(stages[stage], dtype)};
}

Expr flex_attention(Op& op) {
  const Heads heads = Heads::checked(real_input(op, 0), real_input(op, 1), real_input(op, 2));
  const auto modified = [&](const Expr& x, std::string_view modifier) {
    if (!op.has(modifier)) return x;
    const Exprs results = op.importer().import_body(op, modifier, {x});
    if (results.size() != 1 || !results[0].type().is_plain() || results[0].dtype() != x.dtype()) {
      fail(ErrorKind::invalid_model, "{} must return one {} tensor", modifier, x.dtype());
    }
    return require_shape(results[0], x.shape(), modifier);
  };
  const Expr scores = heads.scores(given_scale(op));
  const DType precision = op.dtype("softmax_precision", scores.dtype());
  const Expr logits = widen(modified(cast(scores, precision), "score_mod"));
  const Expr weights = widen(modified(cast(make(ir::Softmax{3}, {logits}), precision), "prob_mod"));
  return heads.mix(weights);
}

// Linear attention -------------------------------------------------------------------------------

// Gives each of `count` heads its own copy of the head that it shares with its neighbours.
Expr repeat_heads(const Expr& x, const Extent& count) {
  const Extent copies = equal_part(x.builder(), count, x.extent(1), "the number of heads");
  const Shape spread{x.extent(0), x.extent(1), copies, x.extent(2), x.extent(3)};
  return reshape(broadcast_to(unsqueeze(x, {2}), spread),
                 {x.extent(0), count, x.extent(2), x.extent(3)});
}

Exprs linear_attention(Op& op) {
  op.ignore("chunk_size");
  const size_t rule = op.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (op.has_input(4) != (rule <= 1) || op.has_input(5) != (rule % 2 == 0)) {
    fail(ErrorKind::invalid_model, "decay and beta must be given just if update_rule uses them");
  }
  const auto input = [&](size_t index, const Extent& heads) {
    return split_heads(cast(real_input(op, index), DType::f32), heads);
  };
  const int64_t key_heads = count_attribute(op, "kv_num_heads");
  const bool has_value_heads = op.integer("v_num_heads", 0) != 0;
  const int64_t count = has_value_heads ? count_attribute(op, "v_num_heads") : key_heads;
  const Expr query = input(0, count_attribute(op, "q_num_heads"));
  const Heads heads = Heads::checked(has_value_heads ? repeat_heads(query, count) : query,
                                     repeat_heads(input(1, key_heads), count), input(2, count));
  const Shape& keys = heads.key.shape();
  const Shape state_shape{keys[0], count, keys[3], heads.value.extent(3)};
  const Expr decay = op.has_input(4) ? broadcast_to(exp(input(4, count)), keys) : Expr();
  const Expr rate =
      op.has_input(5) ? broadcast_to(input(5, op.input(5).extent(-1)), {keys[0], count, keys[2], 1})
                      : Expr();
  const Expr past = op.has_input(3) ? require_shape(op.input(3), state_shape, "past_state")
                                    : full(op.builder(), op.input(0).dtype(), state_shape, 0);

  const auto step = [&](const Extent& time, const Exprs& carried) {
    const auto row = [&](const Expr& x) { return slice(x, 2, time, 1); };
    const auto column = [&](const Expr& x) { return move_axis(row(x), 2, 3); };
    const Expr kept = decay ? carried[0] * column(decay) : carried[0];
    const Expr value = row(heads.value);
    const Expr update = rate ? row(rate) * (value - matmul(row(heads.key), kept)) : value;
    const Expr state = kept + column(heads.key) * update;
    Exprs results{state, flattened_from(grouped_product(row(heads.query), state), 1)};
    if (op.wants_output(2)) results.push_back(cast(state, past.dtype()));
    return results;
  };
  const Exprs results = repeat(op.builder(), keys[2], {cast(past, DType::f32)}, step);
  const double scale = op.real("scale", 0);
  const Expr y = scale != 0 ? results[1] * scale : scaled_by_width(results[1], keys[3]);
  return {cast(move_axis(y, 0, 1), op.input(0).dtype()), cast(results[0], past.dtype()),
          op.wants_output(2) ? move_axis(results[2], 0, 1) : Expr()};
}

// Rotary embedding -------------------------------------------------------------------------------

Expr rotary_embedding(Op& op) {
  const Expr input = real_input(op, 0);
  const bool is_packed = input.rank() == 3;
  op.ignore("num_heads");
  const Expr x = is_packed ? split_heads(input, count_attribute(op, "num_heads")) : input;
  require_rank(x, 4, "the input");
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const Extent width = given != 0 ? given : x.extent(3);
  op.builder().require(equal(2 * op.input(1).extent(-1), width),
                       "the cache does not have one angle for each rotated pair");
  const auto cache = [&](size_t index) {
    return op.has_input(3) ? gather(op.input(index), 0, {index_input(op, 3)}) : op.input(index);
  };
  const Expr y = rotate_pairs(x, cache(1), cache(2), op.flag("interleaved"));
  return reshape(is_packed ? merge_heads(y) : y, input.shape());
}

}  // namespace

std::span<const Operator> attention_operators() {
  static constexpr Operator table[] = {
      {"Attention", 23, attention},
      {"FlexAttention", 1, flex_attention, "ai.onnx.preview"},
      {"LinearAttention", 27, linear_attention},
      {"RotaryEmbedding", 23, rotary_embedding},
  };
  return table;
}

}  // namespace ringlet::onnx
