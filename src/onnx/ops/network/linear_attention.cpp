// The layers that carry a state of fixed size from token to token, in place of a KV cache.
#include "onnx/ops/network/heads.hpp"
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Only ONNX Runtime's GPU kernels have these, but exporters write their defaults.
void require_default(const Op& op, std::string_view name, int64_t usual) {
  if (op.integer(name, usual) != usual) {
    fail(ErrorKind::unsupported, "{} must be {}, but is {}", name, usual, op.integer(name));
  }
}

Exprs causal_conv_with_state(Op& op) {
  require_default(op, "ndim", 1);
  require_default(op, "state_window", 0);
  const int64_t channels = static_extent(op, 1, 0);
  const Extent taps = op.input(1).extent(-1);
  const Expr weights = require_shape(op.input(1), {channels, 1, taps}, "the filter");
  op.builder().require(less(0, taps), "the filter is empty");
  const int64_t dilation = count_attribute(op, "dilation", 1);
  const Extent kept = (taps - 1) * dilation;

  // Inside, the input and the state are [batch, length, channels].
  const Expr input = real_input(op, 0);
  const bool is_channels_last = op.flag("channels_last");
  const auto inside = [&](const Expr& x, const Extent& length, std::string_view what) {
    require_min_rank(x, 3, what);
    return require_shape(is_channels_last ? flattened_from(x, 2) : channels_last(x),
                         {input.extent(0), length, channels}, what);
  };
  const auto outside = [&](const Expr& x) {
    if (!is_channels_last) return channels_first(x);
    return reshape(x, joined(extents_between(x, 0, 2), extents_between(input, 2, input.rank())));
  };
  const Extent& length = input.extent(is_channels_last ? 1 : 2);
  const Expr past = op.has_input(3)
                        ? inside(op.input(3), kept, "past_state")
                        : full(op.builder(), input.dtype(), {input.extent(0), kept, channels}, 0);
  const Expr history = ir::concat({past, inside(input, length, "the input")}, 1);
  const ir::Conv depthwise{{{1}, {dilation}, {0}, {length}}, std::max<int64_t>(channels, 1)};
  Expr y = widen(make(depthwise, {history, channels_last(weights)}));
  if (op.has_input(2)) y = y + widen(require_shape(op.input(2), {channels}, "the bias"));
  if (op.choice("activation", {"none", "silu", "swish"}) != 0) y = y * sigmoid(y);
  return {outside(cast(y, input.dtype())), outside(slice(history, 1, length, kept))};
}

// Gives each of `count` heads its own copy of the head that it shares with its neighbours.
Expr repeat_heads(const Expr& x, const Extent& count) {
  const Extent copies = equal_part(x.builder(), count, x.extent(1), "the number of heads");
  const Shape spread{x.extent(0), x.extent(1), copies, x.extent(2), x.extent(3)};
  return reshape(broadcast_to(unsqueeze(x, {2}), spread),
                 {x.extent(0), count, x.extent(2), x.extent(3)});
}

// Runs the recurrence, in which `decay` and `rate` may be absent:
//
//   S = decay * S;   u = rate * (v - k S);   S = S + k' u;   y = q S
//
// The key and the queries all probe the old state, in one product, and y gains (q . k) u. So a
// token reads the state twice rather than four times. Gives the last state, y as [length, batch,
// features], and then every state if those are wanted.
Exprs recur(const Heads& heads, const Expr& decay, const Expr& rate, const Expr& past,
            bool wants_states) {
  const Shape& keys = heads.key.shape();
  const Extent sharing =
      equal_part(past.builder(), heads.query.extent(1), keys[1], "the number of heads");
  // These are [batch, heads, length, rows, width].
  const Expr queries =
      move_axis(reshape(heads.query, {keys[0], keys[1], sharing, keys[2], keys[3]}), 2, 3);
  const Expr key = unsqueeze(heads.key, {3});
  const Expr overlaps = sum(queries * key, {4});
  Expr probes = rate ? ir::concat({queries, key}, 3) : queries;
  if (decay) probes = probes * unsqueeze(decay, {3});

  const auto step = [&](const Extent& time, const Exprs& carried) {
    const auto row = [&](const Expr& x) { return slice(x, 2, time, 1); };
    const auto column = [&](const Expr& x) { return move_axis(row(x), 2, 3); };
    const Expr recalled = matmul(index(probes, 2, time), carried[0]);
    const Expr value = row(heads.value);
    const Expr update = rate ? row(rate) * (value - slice(recalled, 2, sharing, 1)) : value;
    const Expr y = slice(recalled, 2, 0, sharing) + index(overlaps, 2, time) * update;
    const Expr state =
        (decay ? carried[0] * column(decay) : carried[0]) + column(heads.key) * update;
    Exprs results{state, flattened_from(y, 1)};
    if (wants_states) results.push_back(cast(state, past.dtype()));
    return results;
  };
  return repeat(past.builder(), keys[2], {cast(past, DType::f32)}, step);
}

Exprs linear_attention(Op& op) {
  op.ignore("chunk_size");
  require_default(op, "state_window", 0);
  const size_t rule = op.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (op.has_input(4) != (rule <= 1) || op.has_input(5) != (rule % 2 == 0)) {
    fail(ErrorKind::invalid_model, "decay and beta must be given just if update_rule uses them");
  }
  const auto input = [&](size_t index, const Extent& heads) {
    return split_heads(cast(real_input(op, index), DType::f32), heads);
  };
  const int64_t query_heads = count_attribute(op, "q_num_heads");
  const int64_t count =
      count_attribute(op, op.integer("v_num_heads", 0) != 0 ? "v_num_heads" : "kv_num_heads");
  const Expr query = input(0, query_heads);
  // In com.microsoft, the keys have as many heads as their width holds.
  const Extent key_heads = op.node().domain.empty()
                               ? Extent(count_attribute(op, "kv_num_heads"))
                               : equal_part(op.builder(), op.input(1).extent(-1), query.extent(3),
                                            "the width of the keys");
  const Heads heads = Heads::checked(repeat_heads(query, std::max(query_heads, count)),
                                     repeat_heads(input(1, key_heads), count), input(2, count));
  const Shape& keys = heads.key.shape();
  const Shape state_shape{keys[0], count, keys[3], heads.value.extent(3)};
  const Expr decay = op.has_input(4) ? broadcast_to(exp(input(4, count)), keys) : Expr();
  const Expr rate =
      op.has_input(5) ? broadcast_to(input(5, op.input(5).extent(-1)), {keys[0], count, keys[2], 1})
                      : Expr();
  const Expr past = op.has_input(3) ? require_shape(op.input(3), state_shape, "past_state")
                                    : full(op.builder(), op.input(0).dtype(), state_shape, 0);

  const Exprs results = recur(heads, decay, rate, past, op.wants_output(2));
  const double scale = op.real("scale", 0);
  const Expr y = scale != 0 ? results[1] * scale : scaled_by_width(results[1], keys[3]);
  return {cast(move_axis(y, 0, 1), op.input(0).dtype()), cast(results[0], past.dtype()),
          op.wants_output(2) ? move_axis(results[2], 0, 1) : Expr()};
}

// Gives the decay's logarithm and the rate.
Exprs linear_attention_gate(Op& op) {
  const Expr a = real_input(op, 0);
  const auto per_head = [&](size_t index, std::string_view what) {
    return require_shape(widen(op.input(index)), {a.extent(-1)}, what);
  };
  const Expr decay = per_head(2, "decay_scale") * softplus(widen(a) + per_head(1, "dt_bias"));
  return {cast(decay, a.dtype()),
          op.wants_output(1) ? sigmoid(require_shape(op.input(3), a.shape(), "b")) : Expr()};
}

}  // namespace

std::span<const Operator> linear_attention_operators() {
  static constexpr Operator table[] = {
      {"CausalConvWithState", 27, causal_conv_with_state},
      {"LinearAttention", 27, linear_attention},
      {"CausalConvWithState", 1, causal_conv_with_state, "com.microsoft"},
      {"LinearAttention", 1, linear_attention, "com.microsoft"},
      {"LinearAttentionGate", 1, linear_attention_gate, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
