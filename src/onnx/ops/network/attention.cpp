// Attention in its several forms, and the rotary embedding that goes with it.
#include "onnx/import/importer.hpp"
#include "onnx/ops/network/heads.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

std::optional<double> given_scale(const Op& op) {
  return op.has("scale") ? std::optional(op.real("scale")) : std::nullopt;
}

// Attention --------------------------------------------------------------------------------------

// Bounds the keys that each query sees by their positions.
void add_bounds(const Op& op, const Shape& scores, Scoring& scoring) {
  Expr position = iota(op.builder(), scores[2]);
  const auto end_before = [&](const Expr& end) {
    scoring.end = scoring.end ? minimum(scoring.end, end) : end;
  };
  if (op.has_input(6)) {
    const Expr lengths = along(require_shape(op.input(6), {scores[0]}, "nonpad_kv_seqlen"), 0, 2);
    end_before(lengths);
    position = position + (lengths - scores[2]);
  } else if (op.has_input(4)) {
    position = position + op.input(4).extent(2);
  }
  const int64_t left = std::min(op.integer("left_window_size", -1), ir::longest_axis);
  const int64_t right = std::min(op.integer("right_window_size", -1), ir::longest_axis);
  if (left < -1 || right < -1) fail(ErrorKind::invalid_model, "a window's size is below -1");
  if (op.flag("is_causal")) end_before(position + 1);
  if (right >= 0) end_before(position + (right + 1));
  if (left >= 0) scoring.begin = position - left;
}

// What the mask adds to the scores. It hides the keys that it is too short for.
Expr mask_bias(const Expr& mask, DType dtype, const Extent& keys) {
  const Expr bias = mask.dtype() == DType::boolean
                        ? select(mask, scalar(mask.builder(), dtype, 0), -infinity)
                        : cast(mask, dtype);
  if (bias.rank() == 0) return bias;
  Extents missing(bias.rank(), 0);
  missing.back() = max(keys - bias.extent(-1), 0);
  return pad(bias, Extents(bias.rank(), 0), missing, -infinity);
}

// Whether each query sees no key, or false if they all see one. Causality alone leaves the first.
Expr sees_nothing(const Op& op, const Scoring& scoring, const Extent& keys) {
  if (!scoring.biases.empty()) {
    Expr bias = scoring.biases[0];
    if (scoring.begin || scoring.end) bias = select(seen_keys(scoring, keys), bias, -infinity);
    return equal(bias.rank() > 0 ? reduce(bias, Combine::max, {-1}) : bias, -infinity);
  }
  if (!op.has_input(6) && !scoring.begin) return {};
  const Expr begin = scoring.begin ? maximum(scoring.begin, 0) : scalar_of(op.builder(), 0);
  const Expr is_empty = scoring.end ? minimum(scoring.end, keys) <= begin : keys <= begin;
  return is_empty.rank() == 2 ? unsqueeze(is_empty, {1, 3}) : unsqueeze(is_empty, {1});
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

  const Extent& keys = heads.key.extent(2);
  const Scoring scaled{.scale = given_scale(op)};
  const Scoring capped{.scale = scaled.scale, .softcap = op.real("softcap", 0)};
  Scoring scoring = capped;
  if (op.has_input(3)) {
    scoring.biases.push_back(mask_bias(op.input(3), widen(heads.query).dtype(), keys));
  }
  add_bounds(op, heads.score_shape(), scoring);

  const bool wants_double = op.dtype("softmax_precision", DType::f32) == DType::f64;
  const auto weights = [&] {
    const Expr scores = heads.scores(scoring);
    return make(ir::Softmax{3}, {wants_double ? cast(scores, DType::f64) : scores});
  };
  const Expr is_blind = sees_nothing(op, scoring, keys);
  const auto guarded = [&](const Expr& rows) {
    return is_blind ? select(is_blind, 0, rows) : rows;
  };
  const Expr y = guarded(wants_double ? heads.mix(weights()) : heads.attend(scoring));
  Exprs results{is_packed ? merge_heads(y) : y, heads.key, heads.value};

  const int64_t stage = op.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail(ErrorKind::invalid_model, "qk_matmul_output_mode is {}", stage);
  if (op.wants_output(3)) {
    const std::array stages{scaled, capped, scoring};
    results.push_back(
        cast(stage == 3 ? guarded(weights()) : heads.scores(stages[stage]), heads.query.dtype()));
  }
  return results;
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
  const Expr scores = heads.scores({.scale = given_scale(op)});
  const DType precision = op.dtype("softmax_precision", scores.dtype());
  const Expr logits = widen(modified(cast(scores, precision), "score_mod"));
  const Expr weights = widen(modified(cast(make(ir::Softmax{3}, {logits}), precision), "prob_mod"));
  return heads.mix(weights);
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

// A token has a time, a height and a width, and each pair of features turns by one of the three.
Expr multimodal_rotary_embedding(Op& op) {
  if (op.flag("is_packed_batching"))
    fail(ErrorKind::unsupported, "is_packed_batching is not supported");
  ir::Builder& builder = op.builder();
  const Expr x = real_input(op, 0);
  const Dims sections = sizes_attribute(op, "mrope_section", 3, 0);
  const Extent pairs = ranked_input(op, 2, 2, "the cache").extent(1);
  builder.require(equal(pairs, sections[0] + sections[1] + sections[2]),
                  "mrope_section does not add up to the ", pairs, " pairs of the cache");
  const Expr pair = iota(builder, pairs);
  const Expr turn = pair - pair / 3 * 3;
  const Expr stream =
      op.flag("mrope_layout")
          ? select(pair < 3 * gather(vector_of(builder, ir::shape_of(sections)), 0, {turn}), turn,
                   0)
          : cast(pair >= sections[0], DType::i64) +
                cast(pair >= sections[0] + sections[1], DType::i64);
  const Expr given =
      require_shape(index_input(op, 1), {3, x.extent(0), x.extent(-2)}, "position_ids");
  require_all(given >= 0, "a position is negative");
  const Expr positions = cast(gather(move_axis(given, 0, 2), 2, {stream}), DType::i64);
  const auto angles = [&](size_t cache) {
    return gather(require_shape(op.input(cache), op.input(2).shape(), "the cache"), 0,
                  {positions, pair}) *
           op.real("scale", 1);
  };
  int64_t heads = op.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3)
    heads = static_extent(op, 0, 2) / std::max<int64_t>(2 * static_extent(op, 2, 1), 1);
  return call_operator(
      op, "RotaryEmbedding", {x, angles(2), angles(3)},
      {integer_attribute("num_heads", heads),
       integer_attribute("interleaved", op.integer("interleaved", 0)),
       integer_attribute("rotary_embedding_dim", op.integer("rotary_embedding_dim", 0))})[0];
}

}  // namespace

std::span<const Operator> attention_operators() {
  static constexpr Operator table[] = {
      {"Attention", 23, attention},
      {"FlexAttention", 1, flex_attention, "ai.onnx.preview"},
      {"MRotaryEmbedding", 1, multimodal_rotary_embedding, "com.microsoft"},
      {"RotaryEmbedding", 23, rotary_embedding},
  };
  return table;
}

}  // namespace ringlet::onnx
