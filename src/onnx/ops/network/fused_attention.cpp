// MultiHeadAttention and RotaryEmbedding, of ONNX Runtime's com.microsoft domain.
#include "ir/builder/control_flow.hpp"
#include "onnx/ops/network/fused_scores.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

// MultiHeadAttention -----------------------------------------------------------------------------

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

// In beam search the caches are not reordered. Instead `beams` [batch, beams, positions] says which
// beam holds each of a sequence's `past` tokens. ONNX Runtime heeds it only for a lone query.
Exprs attend_along_beams(const Heads& heads, const Expr& beams, const Extent& past,
                         const std::function<Exprs(const Heads&)>& attend) {
  ir::Builder& builder = beams.builder();
  const Extent& count = beams.extent(1);
  const Shape& shape = heads.key.shape();
  const ir::Arm follow = [&] {
    builder.require(
        both(equal(beams.extent(0) * count, shape[0]), less_equal(past, beams.extent(2))),
        "cache_indirection has shape ", beams.shape(), " for keys of shape ", shape);
    const Expr earlier = cast(slice(beams, 2, 0, past), DType::i64);
    require_all((earlier >= 0) & (earlier < count), "cache_indirection names no beam");
    const Expr own = broadcast_to(iota(builder, count, 1, 3), {beams.extent(0), count, 1});
    const Expr rows = ir::concat({earlier, own}, 2) + iota(builder, beams.extent(0), 0, 3) * count;
    const Exprs coordinates{reshape(rows, {shape[0], 1, shape[2]}), iota(builder, shape[1], 0, 2),
                            iota(builder, shape[2])};
    return attend(
        {heads.query, gather(heads.key, 0, coordinates), gather(heads.value, 0, coordinates)});
  };
  return build_if(builder, both(less(1, count), equal(heads.query.extent(2), 1)), follow,
                  [&] { return attend(heads); });
}

Exprs multi_head_attention(Op& op) {
  Heads heads = multi_head_inputs(op);
  const bool has_past = op.has_input(6) || op.has_input(7);
  Extent past = has_past ? ranked_input(op, 6, 4, "the past").extent(2) : 0;
  Heads present = heads;
  if (has_past && op.has_input(8)) {
    // The cache is shared with the present, and only its first positions count.
    const Extent room = past;
    const Extent start = op.extent(8);
    const Extent& tokens = heads.key.extent(2);
    op.builder().require(both(less_equal(0, start), less_equal(start, room - tokens)),
                         "cannot write ", tokens, " positions from ", start,
                         " on in a KV cache with room for ", room);
    past = clamp(start, 0, room);
    const auto written = [&](const Expr& cache, const Expr& x) {
      require_shape(cache, {x.extent(0), x.extent(1), room, x.extent(3)}, "the past");
      const Expr starts = broadcast_to(scalar_of(op.builder(), start), {x.extent(0)});
      return make(ir::WriteCache{.axis = 2, .length = room}, {cache, x, starts});
    };
    present = {heads.query, written(op.input(6), heads.key), written(op.input(7), heads.value)};
    heads = {heads.query, slice(present.key, 2, 0, past + tokens),
             slice(present.value, 2, 0, past + tokens)};
  } else if (has_past) {
    present = heads = heads.after(op.input(6), op.input(7));
  }

  const auto attend = [&](const Heads& own) {
    const Scoring scoring =
        fused_scoring(op, own, op.optional_input(4), op.optional_input(5), past);
    return Exprs{merge_heads(own.attend(scoring)),
                 op.wants_output(3) ? cast(own.scores(scoring), own.query.dtype()) : Expr()};
  };
  const bool has_beams = has_past && op.has_input(8) && op.has_input(9);
  const Exprs results =
      has_beams
          ? attend_along_beams(heads, ranked_input(op, 9, 3, "cache_indirection"), past, attend)
          : attend(heads);
  return {results[0], present.key, present.value, results[1]};
}

// Rotation ---------------------------------------------------------------------------------------

// A cache may be half a head wide though fewer features turn. ONNX Runtime, which defines the
// operator, then reads its elements as if each row had just one for each pair.
Expr with_row_length(const Expr& cache, const Extent& pairs) {
  require_rank(cache, 2, "the cache");
  if (cache.extent(1) == pairs) return cache;
  cache.builder().require(less_equal(pairs, cache.extent(1)),
                          "the cache does not have one angle for each rotated pair");
  const Shape shape{cache.extent(0), pairs};
  return reshape(slice(flattened_from(cache, 0), 0, 0, product(shape)), shape);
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
  const Extent pairs = declared_width > 0 ? declared_width / 2 : op.input(2).extent(1);
  op.builder().require(either(equal(width, declared_width), equal(width, x.extent(3))),
                       "the cache does not have one angle for each rotated pair");
  Expr positions = cast(index_input(op, 1), DType::i64);
  if (positions.rank() < 2)
    positions = iota(op.builder(), x.extent(2), 1, 2) + as_scalar(positions);
  const Expr y = rotate_at(x, positions, with_row_length(op.input(2), pairs),
                           with_row_length(op.input(3), pairs), op.flag("interleaved"));
  return reshape(input.rank() == 4 ? y : merge_heads(y), input.shape());
}

}  // namespace

std::span<const Operator> fused_attention_operators() {
  static constexpr Operator table[] = {
      {"MultiHeadAttention", 1, multi_head_attention, "com.microsoft"},
      {"RotaryEmbedding", 1, fused_rotary_embedding, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
