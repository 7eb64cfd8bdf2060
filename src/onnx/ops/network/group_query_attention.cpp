// GroupQueryAttention, of com.microsoft: rotary embedding, a write to each KV cache, and attention.
//
// The arithmetic on lengths and positions leaves out the cache's own extents where it can, so that
// all of a model's layers share it.
#include "ir/builder/control_flow.hpp"
#include "onnx/ops/network/fused_scores.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

// The greatest of some integers, or 0.
Extent highest(const Expr& x) {
  return max(as_extent(reduce(x, Combine::max, all_axes(x.rank()))), 0);
}

class GroupQuery {
 public:
  explicit GroupQuery(const Op& op) : op_(op), builder_(op.builder()) {
    const Expr query = ranked_input(op, 0, 3, "the query");
    batch_ = query.extent(0);
    tokens_ = query.extent(1);
    read_lengths();
    read_heads();
    const Shape& added = heads_.key.shape();
    for (const size_t input : {3, 4}) {
      const Expr past = op.has_input(3) ? ranked_input(op, input, 4, "the past")
                                        : full(builder_, heads_.key.dtype(),
                                               {added[0], added[1], 0, added[3]}, 0);
      pasts_.push_back(past);
      require_shape(past, {added[0], added[1], pasts_[0].extent(2), added[3]}, "the past");
    }
  }

  // A cache that holds every token. It grows if it has no room for the new ones.
  Exprs with_whole_cache() const {
    const Extent& held = pasts_[0].extent(2);
    builder_.require(less_equal(highest(kept_), held),
                     "seqlens_k does not fit the past, which has ", held, " positions and not ",
                     highest(kept_));
    const Exprs caches = written(kept_, max(total_, held));
    const Heads cached{heads_.query, slice(caches[0], 2, 0, total_),
                       slice(caches[1], 2, 0, total_)};
    return {attend(cached, last_seen() + 1, bias()), caches[0], caches[1]};
  }

  // A cache that holds the latest tokens, from its first position on. When it overflows, it drops
  // as many at once as leaves just the window. A step that drops any works on a longer cache, since
  // its first queries may still need them.
  Exprs with_sliding_cache() const {
    const Extent& capacity = pasts_[0].extent(2);
    if (window() <= 0) fail(ErrorKind::invalid_model, "sliding_window_cache needs a window");
    builder_.require(less_equal(window(), capacity), "the cache has room for ", capacity,
                     " positions, but the window is ", window());
    const auto dropped_by = [&](const Expr& tokens) {
      const Extent at_once = capacity - window() + 1;
      return (maximum(tokens - capacity, 0) + (at_once - 1)) / at_once * at_once;
    };
    const Expr first = dropped_by(kept_);
    const Expr starts = kept_ - first;
    const Expr drops = dropped_by(ends_) - first;
    const Extent excess = highest(maximum(drops, starts + (tokens_ - capacity)));

    const auto attend_to = [&](const Exprs& caches) {
      const Expr columns = minimum(first + iota(builder_, caches[0].extent(2)), total_ - 1);
      return attend({heads_.query, caches[0], caches[1]}, last_seen() + 1 - first, bias(columns));
    };
    const ir::Arm fit = [&] {
      const Exprs caches = written(starts, capacity);
      return Exprs{attend_to(caches), caches[0], caches[1]};
    };
    const ir::Arm overflow = [&] {
      const Exprs caches = written(starts, capacity + excess);
      const Expr y = attend_to(caches);
      const Exprs kept = without_first(caches, drops, capacity);
      return Exprs{y, kept[0], kept[1]};
    };
    return build_if(builder_, equal(excess, 0), fit, overflow);
  }

 private:
  Expr per_sequence(size_t input) const {
    builder_.require(equal(op_.input(input).size(), batch_), "input ", input, " has shape ",
                     op_.input(input).shape(), " for a batch of ", batch_);
    return reshape(cast(index_input(op_, input), DType::i64), {batch_, 1});
  }

  void read_lengths() {
    const Extent total = op_.extent(6);
    builder_.require(less_equal(total, ir::longest_axis), "total_sequence_length is too large");
    if (!op_.has_input(16) || !op_.flag("sliding_window_cache")) {
      builder_.require(less_equal(tokens_, total), "total_sequence_length is ", total,
                       ", but there are ", tokens_, " new tokens");
    }
    total_ = clamp(total, 0, ir::longest_axis);
    ends_ = per_sequence(5) + 1;
    // A first prompt may be padded on the right, and has no past whatever the cache holds.
    kept_ =
        op_.has_input(16) ? ends_ - per_sequence(16) : (ends_ - tokens_) * less(tokens_, total_);
    require_all((ends_ > 0) & (ends_ <= total_) & (kept_ >= 0),
                "seqlens_k does not fit total_sequence_length and the new tokens");
    if (op_.has_input(16)) {
      require_all((kept_ <= ends_) & (ends_ - kept_ <= tokens_),
                  "query_seqlens does not fit the new tokens");
    }
  }

  void read_heads() {
    const int64_t queries = count_attribute(op_, "num_heads");
    const int64_t groups = count_attribute(op_, "kv_num_heads");
    const bool has_norms = op_.has_input(14) || op_.has_input(15);
    if (op_.has_input(1)) {
      const Expr query = split_heads(real_input(op_, 0), queries);
      const Shape shape{batch_, groups, tokens_, query.extent(3)};
      heads_ = {query, require_shape(split_heads(op_.input(1), groups), shape, "K"),
                require_shape(split_heads(op_.input(2), groups), shape, "V")};
    } else {
      const Expr all = split_heads(real_input(op_, 0), queries + 2 * groups);
      const Expr front = slice(all, 1, 0, queries + groups);
      const Expr both = has_norms ? front : rotated(front);
      heads_ = {slice(both, 1, 0, queries), slice(both, 1, queries, groups),
                slice(all, 1, queries + groups, groups)};
      if (!has_norms) return;
    }
    heads_.query =
        rotated(has_norms ? normalised(heads_.query, 14, "q_norm_epsilon") : heads_.query);
    heads_.key = rotated(has_norms ? normalised(heads_.key, 15, "k_norm_epsilon") : heads_.key);
  }

  Expr normalised(const Expr& x, size_t weight, std::string_view epsilon) const {
    const double value = op_.real(epsilon, op_.real("qk_norm_epsilon", 1e-6F));
    const Attribute attribute{
        .name = "epsilon", .kind = Attribute::Kind::real, .reals = {static_cast<float>(value)}};
    const Expr scale = require_shape(op_.input(weight), {x.extent(3)}, "a norm's weight");
    const Exprs y =
        call_operator(op_, "RMSNormalization", {move_axis(x, 1, 2), scale}, {attribute});
    return move_axis(y[0], 2, 1);
  }

  Expr rotated(const Expr& x) const {
    if (!op_.flag("do_rotary")) return x;
    const Expr own = op_.has_input(16) ? minimum(positions(), ends_ - 1) : positions();
    return rotate_at(x, op_.has_input(9) ? given_positions() : own, op_.input(7), op_.input(8),
                     op_.flag("rotary_interleaved"));
  }

  // For a first prompt, position_ids says only where to start.
  Expr given_positions() const {
    const Expr given = ranked_input(op_, 9, 2, "position_ids");
    builder_.require(both(less(0, given.size()), less_equal(tokens_, given.extent(1))),
                     "position_ids has shape ", given.shape(), " for ", tokens_, " tokens");
    const Expr counted = slice(slice(given, 0, 0, 1), 1, 0, 1) + iota(builder_, tokens_);
    const Extent is_first = op_.has_input(16) ? 0 : equal(tokens_, total_);
    return select(scalar_of(builder_, is_first, DType::boolean), counted,
                  slice(given, 1, 0, tokens_));
  }

  int64_t window() const {
    return std::min(op_.integer("local_window_size", -1), ir::longest_axis);
  }
  Expr positions() const { return kept_ + iota(builder_, tokens_); }
  // The last key that each query sees.
  Expr last_seen() const {
    return op_.flag("causal", true) ? minimum(positions(), ends_ - 1) : ends_ - 1;
  }

  // The attention bias, or if `columns` [batch, keys] is given, each sequence's columns of it.
  Expr bias(const Expr& columns = {}) const {
    if (!op_.has_input(10)) return {};
    const Expr all = broadcast_to(op_.input(10), {batch_, heads_.query.extent(1), tokens_, total_});
    if (!columns) return all;
    const Exprs coordinates{iota(builder_, batch_, 0, 2), columns};
    return move_axis(gather(move_axis(all, 3, 1), 0, coordinates), 1, 3);
  }

  Exprs written(const Expr& starts, const Extent& length) const {
    const ir::WriteCache write{.axis = 2, .length = length, .clears_rest = true};
    const Expr vector = reshape(starts, {batch_});
    return {make(write, {pasts_[0], heads_.key, vector}),
            make(write, {pasts_[1], heads_.value, vector})};
  }

  // Drops each sequence's first positions. It is a view if they all drop as many.
  Exprs without_first(const Exprs& caches, const Expr& drops, const Extent& length) const {
    const Extent most = highest(drops);
    const ir::Arm crop = [&] {
      return Exprs{slice(caches[0], 2, most, length), slice(caches[1], 2, most, length)};
    };
    const ir::Arm pick = [&] {
      Exprs picked;
      for (const Expr& cache : caches) {
        const Exprs coordinates{iota(builder_, batch_, 0, 3), iota(builder_, cache.extent(1), 1, 3),
                                unsqueeze(drops, {1}) + iota(builder_, length)};
        picked.push_back(reshape(gather(cache, 0, coordinates),
                                 {cache.extent(0), cache.extent(1), length, cache.extent(3)}));
      }
      return picked;
    };
    return build_if(builder_, equal(highest(most - drops), 0), crop, pick);
  }

  Expr attend(const Heads& heads, const Expr& end, const Expr& bias) const {
    Scoring scoring{.scale = fused_scale(op_), .softcap = op_.real("softcap", 0), .end = end};
    if (window() > 0) scoring.begin = end - window();
    if (bias) scoring.biases.push_back(bias);
    const Shape each_head{heads.query.extent(1)};
    if (op_.integer("smooth_softmax", 0) == 1)
      scoring.sinks = full(builder_, DType::f32, each_head, 0);
    if (op_.has_input(11)) scoring.sinks = require_shape(op_.input(11), each_head, "head_sink");
    return merge_heads(heads.attend(scoring));
  }

  const Op& op_;
  ir::Builder& builder_;
  Extent batch_, tokens_;
  Extent total_;      // At least the length of each sequence, with its new tokens.
  Expr kept_, ends_;  // [batch, 1]: each sequence's length before and after.
  Heads heads_;       // Of the new tokens.
  Exprs pasts_;
};

Exprs group_query_attention(Op& op) {
  refuse_feature(op.has_input(12) || op.has_input(13), "a quantised cache");
  refuse_feature(op.input_count() > 17, "an input after query_seqlens");
  refuse_feature(op.flag("qk_output") && op.wants_output(3), "qk_output");
  op.choice("k_quant_type", {"NONE"});
  op.choice("v_quant_type", {"NONE"});
  for (const char* idle : {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon",
                           "k_norm_epsilon", "rotary_interleaved"}) {
    op.ignore(idle);
  }
  const GroupQuery layer(op);
  return op.flag("sliding_window_cache") ? layer.with_sliding_cache() : layer.with_whole_cache();
}

}  // namespace

std::span<const Operator> group_query_operators() {
  static constexpr Operator table[] = {
      {"GroupQueryAttention", 1, group_query_attention, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
