// Classification losses.
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// `log_probabilities` is [batch, classes, ...].
Expr loss_of(const Op& op, const Expr& log_probabilities) {
  ir::Builder& builder = op.builder();
  const Expr x = flattened_from(log_probabilities, 2);
  const Shape shape = joined({x.extent(0)}, spatial_shape(log_probabilities));
  const Expr given = require_shape(cast(index_input(op, 1), DType::i64), shape, "the targets");
  const Expr is_counted = op.has("ignore_index") ? ~equal(given, op.integer("ignore_index"))
                                                 : full(builder, DType::boolean, shape, 1);
  const Expr targets = select(is_counted, given, 0);
  require_all((targets >= 0) & (targets < x.extent(1)), "a target is not one of the classes");
  const Exprs indices{iota(builder, x.extent(0), 0, 2), flattened_from(targets, 1),
                      iota(builder, x.extent(2))};
  const Expr picked = widen(reshape(gather(x, 0, indices), shape));
  Expr weights = scalar(builder, picked.dtype(), 1);
  if (op.has_input(2)) {
    weights = widen(gather(require_shape(op.input(2), {x.extent(1)}, "the weights"), 0, {targets}));
  }
  const Expr losses = select(is_counted, -picked * weights, 0);
  const auto total = [](const Expr& each) { return reshape(sum(each, all_axes(each.rank())), {}); };
  switch (op.choice("reduction", {"mean", "sum", "none"})) {
    case 0: return total(losses) / total(select(is_counted, weights, 0));
    case 1: return total(losses);
    default: return losses;
  }
}

Expr negative_log_likelihood_loss(Op& op) {
  const Expr x = with_channels(real_input(op, 0));
  return cast(loss_of(op, x), x.dtype());
}

Exprs softmax_cross_entropy_loss(Op& op) {
  const Expr x = with_channels(real_input(op, 0));
  const Expr log_probabilities = make(ir::Softmax{1, true}, {widen(x)});
  return {cast(loss_of(op, log_probabilities), x.dtype()), cast(log_probabilities, x.dtype())};
}

}  // namespace

std::span<const Operator> loss_operators() {
  static constexpr Operator table[] = {
      {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood_loss},
      {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy_loss},
  };
  return table;
}

}  // namespace ringlet::onnx
