// Linear models, and support vector machines, which are linear in a kernel's values.
#include <algorithm>

#include "ir/builder/control_flow.hpp"
#include "onnx/ops/classical/classical.hpp"

namespace ringlet::onnx {
namespace {

// A list of reals as a matrix of so many rows.
Tensor real_rows(const Op& op, std::string_view name, int64_t rows) {
  const Tensor list = real_list(op, name);
  if (rows <= 0 || list.size() == 0 || list.size() % rows != 0) {
    fail(ErrorKind::invalid_model, "the {} elements of attribute {} do not make {} rows",
         list.size(), quote(name), rows);
  }
  return list.reshaped({rows, list.size() / rows});
}

Expr real_vector(const Op& op, std::string_view name, int64_t count) {
  return require_shape(constant(op.builder(), real_list(op, name)), {count}, name);
}

Expr samples_with(const Op& op, int64_t features) {
  const Expr x = cast(samples_of(op), DType::f32);
  return require_shape(x, {x.extent(0), features}, "the input");
}

// The product of each row of `x` with each of `rows`.
Expr row_products(const Expr& x, const Expr& rows) { return matmul(x, transpose(rows, {1, 0})); }

Expr linear_scores(const Op& op, int64_t count) {
  const Tensor weights = real_rows(op, "coefficients", count);
  return row_products(samples_with(op, weights.shape[1]), constant(op.builder(), weights));
}

Expr linear_regressor(Op& op) {
  const int64_t targets = op.integer("targets", 1);
  const Tensor intercepts = real_list(op, "intercepts");
  Expr scores = linear_scores(op, targets);
  if (intercepts.size() == targets) scores = scores + constant(op.builder(), intercepts);
  return transform_scores(scores, post_transform_of(op));
}

Exprs linear_classifier(Op& op) {
  op.ignore("multi_class");
  const Tensor labels = strings_or_integers(op, "classlabels_strings", "classlabels_ints");
  const int64_t count = real_list(op, "intercepts").size();
  if (labels.size() < std::max<int64_t>(count, 2)) {
    fail(ErrorKind::invalid_model, "{} labels are too few for {} intercepts", labels.size(), count);
  }
  const Expr scores = linear_scores(op, count) + real_vector(op, "intercepts", count);
  const PostTransform transform = post_transform_of(op);
  if (count > 1)
    return {labels_at(labels, best_classes(scores)), transform_scores(scores, transform)};
  return {labels_at(labels, squeeze(scores > 0, {1})),
          scores_of_both(scores, Score::probability, transform)};
}

// Kernels ---------------------------------------------------------------------------------------

// The squared distance from each row of `x` to each vector, to be multiplied by `gamma`.
//
// A matmul finds it from the two lengths and the product, which cancel. About the vectors' mean,
// that loses a few parts in 1e7 of the squared lengths, which must be small beside 1 / gamma.
Expr squared_distances(const Expr& x, const Tensor& vectors, double gamma) {
  constexpr double most_cancelled = 64;
  constexpr double farthest = 1e15;  // An infinity would cancel to NaN.
  ir::Builder& builder = x.builder();
  const int64_t count = vectors.shape[0], width = vectors.shape[1];
  std::vector<float> centred(vectors.as<float>(), vectors.as<float>() + count * width);
  std::vector<float> centre(width), lengths(count);
  for (size_t i = 0; i < centred.size(); ++i) centre[i % width] += centred[i] / float(count);
  for (size_t i = 0; i < centred.size(); ++i) {
    centred[i] -= centre[i % width];
    lengths[i / width] += centred[i] * centred[i];
  }
  if (std::ranges::all_of(lengths, [&](float each) { return gamma * each <= most_cancelled; })) {
    const Expr moved =
        clamp(x - constant(builder, Tensor::of({width}, centre)), -farthest, farthest);
    const Expr products =
        row_products(moved, constant(builder, Tensor::of(vectors.shape, centred)));
    return products * -2 + constant(builder, Tensor::of({count}, lengths)) +
           sum(moved * moved, {1});
  }
  const Expr differences = unsqueeze(x, {1}) - constant(builder, vectors);
  return squeeze(sum(differences * differences, {2}), {2});
}

// Gives [rows, support vectors].
Expr kernel_values(const Op& op, int64_t count) {
  enum Kernel : uint8_t { linear, polynomial, radial, hyperbolic };
  const size_t kernel = op.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = op.reals("kernel_params", std::vector<double>());
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  const Tensor vectors = real_rows(op, "support_vectors", count);
  const Expr x = samples_with(op, vectors.shape[1]);
  if (kernel == radial) return exp(squared_distances(x, vectors, gamma) * -gamma);
  const Expr products = row_products(x, constant(op.builder(), vectors));
  if (kernel == linear) return products;
  const Expr base = products * gamma + offset;
  if (kernel == hyperbolic) return tanh(base);
  return degree == 3 ? base * base * base : pow(base, degree);
}

// Gives [rows, 1], for a machine with one coefficient for each support vector.
Expr weighted_kernel_values(const Op& op, int64_t count) {
  return matmul(kernel_values(op, count), unsqueeze(real_vector(op, "coefficients", count), {1}));
}

// With no support vectors, the coefficients are those of a linear model.
Expr scores_without_vectors(const Op& op, int64_t count) {
  for (const auto* name : {"kernel_type", "kernel_params", "support_vectors"}) op.ignore(name);
  return linear_scores(op, count);
}

double first_rho(const Op& op) { return real_rows(op, "rho", 1).reals()[0]; }

Expr svm_regressor(Op& op) {
  op.ignore("post_transform");
  const int64_t count = op.integer("n_supports", 0);
  const Expr scores =
      (count > 0 ? weighted_kernel_values(op, count) : scores_without_vectors(op, 1)) +
      first_rho(op);
  return op.flag("one_class") ? select(scores > 0, 1, -1) : scores;
}

// One against one -------------------------------------------------------------------------------

// Each pair of classes i < j has a score, which is positive for i. They are in row-major order.
class ClassPairs {
 public:
  ClassPairs(ir::Builder& builder, int64_t classes) : builder_(builder), classes_(classes) {}

  int64_t count() const { return classes_ * (classes_ - 1) / 2; }

  // The vectors of class i have a row of coefficients for each other class.
  Expr scores(const Op& op, const Dims& vectors_per_class, int64_t vectors) const {
    if (classes_ == 2) return weighted_kernel_values(op, vectors);
    const Expr values = kernel_values(op, vectors);
    const Expr coefficients =
        require_shape(constant(builder_, real_rows(op, "coefficients", classes_ - 1)),
                      {classes_ - 1, vectors}, "coefficients");
    Exprs parts;
    Dims firsts, seconds;
    for (int64_t i = 0, start = 0; i < classes_; start += vectors_per_class[i++]) {
      parts.push_back(row_products(slice(values, 1, start, vectors_per_class[i]),
                                   slice(coefficients, 1, start, vectors_per_class[i])));
      for (int64_t j = i + 1; j < classes_; ++j) {
        firsts.push_back(i * (classes_ - 1) + j - 1);
        seconds.push_back(j * (classes_ - 1) + i);
      }
    }
    const Expr halves = concat(parts, 1);
    return gather(halves, 1, {constant(builder_, Tensor::of({count()}, firsts))}) +
           gather(halves, 1, {constant(builder_, Tensor::of({count()}, seconds))});
  }

  // From the first class's share of each pair [rows, pairs], gives the share of i against j as
  // [i, j, rows], which is 0 where they are one class.
  Expr shares(const Expr& firsts) const {
    const Expr i = iota(builder_, classes_, 0, 2), j = iota(builder_, classes_, 1, 2);
    const Expr low = minimum(i, j), high = maximum(i, j);
    const Expr pair = maximum(low * (2 * classes_ - 3 - low) / 2 + high - 1, 0);
    const Expr table = gather(transpose(firsts, {1, 0}), 0, {minimum(pair, count() - 1)});
    return select(unsqueeze(i < j, {2}), table, select(unsqueeze(j < i, {2}), 1 - table, 0));
  }

  Expr winners(const Expr& scores) const {
    if (classes_ == 2) return squeeze(~(scores > 0), {1});
    const Expr votes = sum(shares(cast(scores > 0, DType::f32)), {1});
    return squeeze(make(ir::ArgReduce{Combine::max, 0}, {votes}), {0, 1});
  }

 private:
  ir::Builder& builder_;
  int64_t classes_;
};

// The probabilities [classes, rows] that best fit the pairs' `shares`, by the second method of Wu,
// Lin and Weng (2004). It minimises p'Qp one class at a time, and stops each row where LIBSVM does.
Expr couple_pairs(const Expr& shares) {
  constexpr int max_sweeps = 100;
  ir::Builder& builder = shares.builder();
  const Extent& classes = shares.extent(0);
  const double uniform = 1 / static_cast<double>(classes.offset());
  const Expr diagonal = squeeze(sum(shares * shares, {0}), {0});
  const Expr is_diagonal = equal(iota(builder, classes, 0, 3), iota(builder, classes, 1, 3));
  const Expr q = select(is_diagonal, diagonal, -shares * transpose(shares, {1, 0, 2}));

  const auto sweep = [&](const Extent& /*number*/, const Exprs& start) {
    const Expr start_qp = squeeze(sum(q * start[0], {1}), {1});
    const Expr start_pqp = sum(start[0] * start_qp, {0});
    const Expr is_unsettled =
        reduce(abs(start_qp - start_pqp), Combine::max, {0}) >= 0.005 * uniform;
    const Extent goes_on = as_extent(reduce(is_unsettled, Combine::max, {1}));
    const auto improve = [&](const Extent& i, const Exprs& state) {
      const Expr &p = state[0], &qp = state[1], &pqp = state[2];
      const Expr qp_i = slice(qp, 0, i, 1), q_ii = slice(diagonal, 0, i, 1);
      const Expr change = select(is_unsettled, (pqp - qp_i) / q_ii, 0), total = change + 1;
      return Exprs{select(index(is_diagonal, 0, i), p + change, p) / total,
                   select(is_unsettled, (qp + change * index(q, 0, i)) / total, qp),
                   (pqp + change * (change * q_ii + qp_i * 2)) / total / total};
    };
    const Exprs end = repeat(builder, goes_on * classes, {start[0], start_qp, start_pqp}, improve);
    return ir::Iteration{{end[0]}, {}, goes_on};
  };
  ir::LoopHistory history;
  const Expr first = full(builder, DType::f32, diagonal.shape(), uniform);
  return build_loop(builder, {max_sweeps, {first}, {}, sweep}, history)[0];
}

Exprs classify_without_vectors(const Op& op, const Tensor& labels) {
  const bool is_calibrated = real_list(op, "prob_a").size() + real_list(op, "prob_b").size() > 0;
  const Expr scores = scores_without_vectors(op, labels.size()) + first_rho(op);
  Expr classes = best_classes(scores);
  if (labels.size() == 2 && !is_calibrated) {
    const Expr highest = squeeze(reduce(scores, Combine::max, {1}), {1});
    const bool is_positive = std::ranges::min(op.reals("coefficients")) >= 0;
    classes = select(is_positive ? highest >= 0.5 : highest > 0, 1, classes);
  }
  return {labels_at(labels, classes), transform_scores(scores, post_transform_of(op))};
}

Exprs svm_classifier(Op& op) {
  const Tensor labels = strings_or_integers(op, "classlabels_strings", "classlabels_ints");
  const Dims vectors_per_class = op.integers("vectors_per_class", Dims());
  int64_t vectors = 0;
  for (const int64_t count : vectors_per_class) {
    require_length(op.builder(), count, "a number of support vectors");
    vectors += std::min<int64_t>(count, INT32_MAX);
  }
  if (vectors == 0) return classify_without_vectors(op, labels);
  if (labels.size() < 2 || std::ssize(vectors_per_class) != labels.size()) {
    fail(ErrorKind::invalid_model, "there are {} labels, and support vectors of {} classes",
         labels.size(), vectors_per_class.size());
  }
  const ClassPairs pairs(op.builder(), labels.size());
  const Expr rho = real_vector(op, "rho", pairs.count());
  const Expr scores = pairs.scores(op, vectors_per_class, vectors) + rho;
  const Expr winners = labels_at(labels, pairs.winners(scores));
  const PostTransform transform = post_transform_of(op);
  if (real_list(op, "prob_a").size() + real_list(op, "prob_b").size() == 0) {
    if (labels.size() > 2) return {winners, transform_scores(scores, transform)};
    const Score kind = transform == PostTransform::none ? Score::margin : Score::probability;
    return {winners, scores_of_both(scores, kind, transform)};
  }
  const Expr odds =
      scores * real_vector(op, "prob_a", pairs.count()) + real_vector(op, "prob_b", pairs.count());
  if (!op.wants_output(1)) return {winners};
  const Expr probabilities = couple_pairs(pairs.shares(clamp(sigmoid(-odds), 1e-7, 1 - 1e-7)));
  return {winners, transform_scores(transpose(probabilities, {1, 0}), transform)};
}

}  // namespace

std::span<const Operator> linear_operators() {
  static constexpr Operator table[] = {
      {"LinearClassifier", 1, linear_classifier, ml_domain},
      {"LinearRegressor", 1, linear_regressor, ml_domain},
      {"SVMClassifier", 1, svm_classifier, ml_domain},
      {"SVMRegressor", 1, svm_regressor, ml_domain},
  };
  return table;
}

}  // namespace ringlet::onnx
