#include "onnx/ops/network/fused_scores.hpp"

#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Which keys a padding mask keeps. It is either the mask itself, or where each sequence ends and
// then, perhaps, where each starts. A third form follows the ends with offsets that only a GPU
// uses.
Expr unpadded_keys(const Expr& mask, const Shape& scores) {
  ir::Builder& builder = mask.builder();
  const Extent& batch = scores[0];
  refuse_feature(mask.rank() > 3, "a mask of more than three axes");
  if (mask.rank() == 3) {
    return unsqueeze(require_shape(mask, {batch, scores[2], scores[3]}, "the mask"), {1}) > 0;
  }
  if (mask.rank() == 2) {
    // Exporters write a mask of one column to stand for none.
    const Expr is_dummy = scalar_of(builder, equal(mask.extent(1), 1), DType::boolean);
    return unsqueeze((broadcast_to(mask, {batch, scores[3]}) > 0) | is_dummy, {1, 2});
  }
  const Extent& count = mask.extent(0);
  const Extent has_starts = equal(count, 2 * batch);
  builder.require(either(has_starts, either(equal(count, batch), equal(count, 3 * batch + 2))),
                  "the mask has ", count, " positions for a batch of ", batch);
  const Expr given = slice(cast(mask, DType::i64), 0, 0, select(has_starts, count, batch));
  const Expr bounds = pad(given, {0}, {2 * batch - given.extent(0)});
  const Expr key = iota(builder, scores[3]);
  return (key < along(slice(bounds, 0, 0, batch), 0, 4)) &
         (key >= along(slice(bounds, 0, batch, batch), 0, 4));
}

}  // namespace

std::optional<double> fused_scale(const Op& op) {
  const double scale = op.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

void refuse_feature(bool is_used, std::string_view feature) {
  if (is_used) fail(ErrorKind::unsupported, "{} is not supported", feature);
}

Scoring fused_scoring(const Op& op, const Heads& heads, const Expr& mask, const Expr& bias,
                      const Extent& past) {
  const Shape shape = heads.score_shape();
  const double penalty = op.real("mask_filter_value", -10000);
  Scoring scoring{.scale = fused_scale(op)};
  if (bias) scoring.biases.push_back(bias);
  if (mask) scoring.biases.push_back(select(unpadded_keys(mask, shape), 0.0, penalty));
  if (op.flag("unidirectional")) {
    // A lone query is the newest, even if its keys came whole rather than as a past.
    scoring.end = iota(op.builder(), shape[2]) + (select(equal(shape[2], 1), shape[3], past) + 1);
  }
  return scoring;
}

}  // namespace ringlet::onnx
