#include "onnx/ops/classical/classical.hpp"

#include <numbers>

#include "onnx/ops/families.hpp"

namespace ringlet::onnx {
namespace {

// By Winitzki's approximation of the inverse of erf.
Expr probit(const Expr& p) {
  constexpr double a = 0.147;
  const Expr x = p * 2 - 1;
  const Expr logarithm = log((1 - x) * (1 + x));
  const Expr middle = logarithm / 2 + 2 / (std::numbers::pi * a);
  const Expr size = sqrt(sqrt(middle * middle - logarithm / a) - middle) * std::numbers::sqrt2;
  return select(x < 0, -size, size);
}

// A softmax that leaves out the scores that are zero.
Expr softmax_of_nonzero(const Expr& scores) {
  const Expr powers = exp(scores - reduce(scores, Combine::max, {1}));
  const Expr kept = select(abs(scores) <= 1e-7, 0, powers);
  return kept / sum(kept, {1});
}

}  // namespace

Expr samples_of(const Op& op) {
  const Expr x = op.input(0);
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) {
    fail(ErrorKind::invalid_model, "the input must hold numbers, not {}", x.dtype());
  }
  if (x.rank() == 1) return unsqueeze(x, {0});
  require_min_rank(x, 2, "the input");
  return reshape(x, {x.extent(0), product(extents_between(x, 1, x.rank()))});
}

PostTransform post_transform_of(const Op& op) {
  return static_cast<PostTransform>(
      op.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Expr transform_scores(const Expr& scores, PostTransform transform) {
  if (transform == PostTransform::probit) return probit(scores);
  if (transform == PostTransform::none || scores.extent(1) == 1) return scores;
  if (transform == PostTransform::logistic) return sigmoid(scores);
  if (transform == PostTransform::softmax) return make(ir::Softmax{1}, {scores});
  return softmax_of_nonzero(scores);
}

Expr scores_of_both(const Expr& second, Score score, PostTransform transform) {
  const auto pair = [&](double first, double last) {
    return constant(second.builder(),
                    Tensor::of_reals(second.dtype(), {2}, std::array{first, last}));
  };
  const Expr margins = second * pair(-1, 1);
  if (transform == PostTransform::logistic) return sigmoid(margins);
  if (transform == PostTransform::probit) return probit(margins + pair(1, 0));
  return score == Score::margin ? margins : margins + pair(1, 0);
}

Expr best_classes(const Expr& scores) {
  return squeeze(make(ir::ArgReduce{Combine::max, 1}, {scores}), {1});
}

Expr labels_at(const Tensor& labels, const Expr& positions) {
  const Expr indices = cast(positions, DType::i64);
  if (labels.dtype == DType::i64 && labels.integers() == all_axes(labels.size())) return indices;
  return gather(constant(positions.builder(), labels), 0, {indices});
}

std::vector<Operator> classical_operators() {
  std::vector<Operator> rows;
  for (const auto family :
       {encoder_operators(), feature_operators(), linear_operators(), tree_operators()}) {
    rows.insert(rows.end(), family.begin(), family.end());
  }
  return rows;
}

}  // namespace ringlet::onnx
