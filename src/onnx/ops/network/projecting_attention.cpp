// The attention operators of com.microsoft that project their own queries, keys and values.
#include "onnx/ops/network/fused_scores.hpp"
#include "onnx/ops/network/network.hpp"
#include "onnx/ops/network/sliding.hpp"

namespace ringlet::onnx {
namespace {

// `all` is [batch, length, width], and has the queries, the keys and the values side by side.
Exprs attend_to_projections(const Op& op, const Expr& all, const Expr& mask, const Expr& past,
                            const Expr& bias) {
  refuse_feature(op.flag("do_rotary"), "do_rotary");
  refuse_feature(op.flag("past_present_share_buffer"), "past_present_share_buffer");
  op.ignore("rotary_embedding_dim");
  const int64_t count = count_attribute(op, "num_heads");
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
  if (past) {
    require_rank(past, 5, "the past");
    op.builder().require(equal(past.extent(0), 2), "the past must hold keys and values");
    heads = heads.after(index(past, 0, 0), index(past, 0, 1));
    past_length = past.extent(3);
  }
  const Expr y = merge_heads(heads.attend(fused_scoring(op, heads, mask, bias, past_length)));
  return {y, op.wants_output(1) ? ir::stack({heads.key, heads.value}, 0) : Expr()};
}

Exprs projecting_attention(Op& op) {
  Expr all = matmul(ranked_input(op, 0, 3, "the input"), ranked_input(op, 1, 2, "the weights"));
  if (op.has_input(2)) all = all + require_shape(op.input(2), {all.extent(2)}, "the bias");
  return attend_to_projections(op, all, op.optional_input(3), op.optional_input(4),
                               op.optional_input(5));
}

Exprs quantised_attention(Op& op) {
  const Exprs operands{ranked_input(op, 0, 3, "the input"),
                       ranked_input(op, 1, 2, "the weights"),
                       op.input(3),
                       op.input(4),
                       op.optional_input(6),
                       op.optional_input(7),
                       op.input(2)};
  const Expr all = call_operator(op, "MatMulIntegerToFloat", operands, {}, "com.microsoft")[0];
  return attend_to_projections(op, all, op.optional_input(5), op.optional_input(8), {});
}

}  // namespace

std::span<const Operator> projecting_attention_operators() {
  static constexpr Operator table[] = {
      {"Attention", 1, projecting_attention, "com.microsoft"},
      {"QAttention", 1, quantised_attention, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
