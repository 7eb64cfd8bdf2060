// The three operators on ensembles of decision trees.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "onnx/dialect.hpp"
#include "onnx/ops/classical/classical.hpp"
#include "onnx/ops/classical/ensemble.hpp"

namespace ringlet::onnx {
namespace {

using Reals = std::vector<double>;

constexpr int64_t most_targets = 1 << 24;

// Reads lists that run side by side: each must be as long as the first.
class ParallelLists {
 public:
  ParallelLists(const Op& op, std::string prefix) : op_(op), prefix_(std::move(prefix)) {}

  Dims integers(const std::string& name) {
    return checked(name, op_.integers(prefix_ + name, Dims()));
  }

  // All are 0 if the list is absent.
  Dims flags(const std::string& name) {
    const Dims list = op_.integers(prefix_ + name, Dims());
    return list.empty() ? Dims(length_.value_or(0)) : checked(name, list);
  }

  template <class List>
  List checked(const std::string& name, List list) {
    if (length_.value_or(list.size()) != list.size()) {
      fail(ErrorKind::invalid_model, "attribute {} has {} elements, but those beside it have {}",
           quote(prefix_ + name), list.size(), length_.value_or(0));
    }
    length_ = list.size();
    return list;
  }

 private:
  const Op& op_;
  std::string prefix_;
  std::optional<size_t> length_;
};

int64_t position_below(int64_t end, int64_t position, std::string_view name) {
  if (position >= 0 && position < end) return position;
  fail(ErrorKind::invalid_model, "attribute {} has {}, which is not in [0, {})", quote(name),
       position, end);
}

Tensor numeric_tensor(const Op& op, std::string_view name) {
  const Tensor& tensor = op.tensor(name);
  if (is_float(tensor.dtype) || is_integer(tensor.dtype)) return tensor;
  fail(ErrorKind::invalid_model, "attribute {} must hold numbers", quote(name));
}

Ensemble empty_ensemble(const Op& op, int64_t targets) {
  if (targets < 1 || targets > most_targets) {
    fail(ErrorKind::invalid_model, "the trees cannot have {} targets", targets);
  }
  return {.targets = targets, .dtype = op.input(0).dtype() == DType::f64 ? DType::f64 : DType::f32};
}

enum class Aggregate : uint8_t { average, sum, min, max };  // Numbered as in TreeEnsemble.

// A target to which no leaf gave a weight is 0.
EnsembleScores aggregate(Ensemble ensemble, const Expr& x, Aggregate how,
                         bool wants_is_given = false) {
  const int64_t trees = std::ssize(ensemble.roots);
  if (how == Aggregate::average || how == Aggregate::sum) {
    const auto [sums, is_given] = score(std::move(ensemble), x, Combine::add, wants_is_given);
    return {how == Aggregate::sum ? sums : sums / trees, is_given};
  }
  const Combine combine = how == Aggregate::min ? Combine::min : Combine::max;
  const auto [extremes, is_given] = score(std::move(ensemble), x, combine, true);
  return {select(is_given, extremes, 0), is_given};
}

// Before opset 5: a node is known by its tree's id and its own ----------------------------------

// A list of floats, or the tensor that stands in for it. One of f64 makes the ensemble so.
Reals reals_or_tensor(const Op& op, const std::string& name, Ensemble& ensemble) {
  Reals list = op.reals(name, Reals());
  if (!op.has(name + "_as_tensor")) return list;
  const Tensor tensor = numeric_tensor(op, name + "_as_tensor");
  if (tensor.dtype == DType::f64) ensemble.dtype = DType::f64;
  return tensor.size() > 0 ? tensor.reals() : list;
}

class NodePositions {
 public:
  NodePositions(const Dims& trees, const Dims& ids) {
    for (int64_t i = 0; i < std::ssize(ids); ++i) sorted_.push_back({trees[i], ids[i], i});
    if (!std::is_sorted(sorted_.begin(), sorted_.end())) std::ranges::sort(sorted_);
    for (size_t i = 1; i < sorted_.size(); ++i) {
      if (is_at(i - 1, sorted_[i][0], sorted_[i][1])) {
        fail(ErrorKind::invalid_model, "tree {} has two nodes {}", sorted_[i][0], sorted_[i][1]);
      }
    }
  }

  // Ids usually count up within a tree, so the last answer tells where to look.
  int64_t find(int64_t tree, int64_t id) {
    size_t at = origin_ + static_cast<size_t>(id);
    if (!is_at(at, tree, id)) {
      at = std::ranges::lower_bound(sorted_, Entry{tree, id, 0}) - sorted_.begin();
      origin_ = at - static_cast<size_t>(id);
    }
    if (!is_at(at, tree, id)) fail(ErrorKind::invalid_model, "tree {} has no node {}", tree, id);
    return sorted_[at][2];
  }

 private:
  using Entry = std::array<int64_t, 3>;  // The tree, the id and the position.

  bool is_at(size_t at, int64_t tree, int64_t id) const {
    return at < sorted_.size() && sorted_[at][0] == tree && sorted_[at][1] == id;
  }

  std::vector<Entry> sorted_;
  size_t origin_ = 0;
};

Ensemble::Test test_named(std::string_view mode) {
  constexpr auto modes = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  if (mode == "LEAF") return Ensemble::Test::leaf;
  const auto* found = std::ranges::find(modes, mode);
  if (found == modes.end()) fail(ErrorKind::invalid_model, "a node has the mode {}", quote(mode));
  return static_cast<Ensemble::Test>(found - modes.begin());
}

// The weights' attributes start with `prefix`. A tree's root is the first of its nodes.
Ensemble read_trees_by_id(const Op& op, const std::string& prefix, int64_t targets) {
  op.ignore("nodes_hitrates");
  op.ignore("nodes_hitrates_as_tensor");
  Ensemble ensemble = empty_ensemble(op, targets);
  ParallelLists nodes(op, "nodes_");
  const Dims trees = nodes.integers("treeids"), features = nodes.integers("featureids");
  const Dims trues = nodes.integers("truenodeids"), falses = nodes.integers("falsenodeids");
  const Dims nan_is_true = nodes.flags("missing_value_tracks_true");
  const auto modes = nodes.checked("modes", op.strings("nodes_modes", std::vector<std::string>()));
  const Reals values = nodes.checked("values", reals_or_tensor(op, "nodes_values", ensemble));
  NodePositions positions(trees, nodes.integers("nodeids"));
  std::unordered_set<int64_t> rooted;
  ensemble.nodes.reserve(trees.size());
  for (int64_t i = 0; i < std::ssize(trees); ++i) {
    const bool may_start = i == 0 || trees[i] != trees[i - 1];
    if (may_start && rooted.insert(trees[i]).second) ensemble.roots.push_back(i);
    Ensemble::Node& node = ensemble.nodes.emplace_back(test_named(modes[i]), nan_is_true[i] != 0);
    if (node.test == Ensemble::Test::leaf) continue;
    node.feature = position_below(INT32_MAX, features[i], "nodes_featureids");
    node.value = values[i];
    node.if_true = positions.find(trees[i], trues[i]);
    node.if_false = positions.find(trees[i], falses[i]);
  }

  ParallelLists weights(op, prefix);
  const Dims owners = weights.integers("treeids"), leaves = weights.integers("nodeids");
  const Dims ids = weights.integers("ids");
  const Reals amounts =
      weights.checked("weights", reals_or_tensor(op, prefix + "weights", ensemble));
  const std::string ids_name = prefix + "ids";
  ensemble.weights.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t leaf = positions.find(owners[i], leaves[i]);
    if (ensemble.nodes[leaf].test != Ensemble::Test::leaf) continue;
    ensemble.weights.push_back({leaf, position_below(targets, ids[i], ids_name), amounts[i]});
  }
  return ensemble;
}

Expr plus_bases(const Expr& scores, const Reals& bases) {
  if (bases.empty()) return scores;
  const Tensor row = Tensor::of_reals(scores.dtype(), {std::ssize(bases)}, bases);
  return scores + require_shape(constant(scores.builder(), row), {scores.extent(1)}, "base_values");
}

Expr tree_regressor(Op& op) {
  constexpr std::array aggregates{Aggregate::sum, Aggregate::average, Aggregate::min,
                                  Aggregate::max};
  const Aggregate how =
      aggregates[op.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
  Ensemble ensemble = read_trees_by_id(op, "target_", op.integer("n_targets"));
  const Reals bases = reals_or_tensor(op, "base_values", ensemble);
  // ONNX Runtime adds no base to one of several targets if no leaf gave it a weight.
  const bool drops_bases = op.flag(as_onnxruntime) && bases.size() > 1;
  const auto [totals, is_given] = aggregate(std::move(ensemble), samples_of(op), how, drops_bases);
  Expr scores = plus_bases(totals, bases);
  if (drops_bases) scores = select(is_given, scores, 0);
  return transform_scores(cast(scores, DType::f32), post_transform_of(op));
}

// A class to which no leaf gave a weight cannot win.
Exprs classify_among_many(const Op& op, Ensemble ensemble, const Tensor& labels,
                          const Reals& bases) {
  const auto [sums, is_given] =
      score(std::move(ensemble), samples_of(op), Combine::add, bases.empty());
  const Expr scores = plus_bases(sums, bases);
  const Tensor* known = is_given ? constant_of(is_given.value()) : nullptr;
  const bool are_all_given =
      !is_given || (known != nullptr && std::ranges::min(known->integers()) == 1);
  return {
      labels_at(labels, best_classes(are_all_given ? scores : select(is_given, scores, -infinity))),
      transform_scores(cast(scores, DType::f32), post_transform_of(op))};
}

// Exporters give all the weights to the first class, and mean them for the second. They are its
// probability if none is negative, and otherwise its margin. Any other layout is read by rules that
// ONNX Runtime has settled on, and gives the integer labels 0 and 1.
Exprs classify_among_two(const Op& op, Ensemble ensemble, const Tensor& labels,
                         const Reals& bases) {
  if (bases.size() > 2) fail(ErrorKind::invalid_model, "base_values has over two elements");
  std::array<bool, 2> has_weights{};
  bool has_negative = false;
  for (const Ensemble::Weight& weight : ensemble.weights) {
    has_weights[weight.target] = true;
    has_negative |= !(weight.value >= 0);
  }
  const bool is_one_sided = has_weights[0] != has_weights[1];
  const Score kind = is_one_sided && !has_negative ? Score::probability : Score::margin;
  const bool is_usual = !has_weights[1] && bases.size() < 2;
  if (is_usual) ensemble.targets = 1;
  const auto [sums, is_given] = score(std::move(ensemble), samples_of(op), Combine::add, !is_usual);
  const PostTransform transform = post_transform_of(op);

  const Expr first_sum = slice(sums, 1, 0, 1);
  Expr decisive = bases.empty() ? first_sum : first_sum + bases[0];
  Expr scores = scores_of_both(cast(decisive, DType::f32), kind, transform);
  if (!is_usual) {
    const Expr has_second = slice(is_given, 1, 1, 1);
    const bool mirrors = bases.size() == 2;
    const Expr second = mirrors ? first_sum + bases[1] : slice(sums, 1, 1, 1);
    const Expr first = mirrors ? select(has_second, -second, decisive) : decisive;
    const Expr pair = cast(select(is_given, ir::concat({first, second}, 1), 0), DType::f32);
    const Expr transformed = transform_scores(pair, transform);
    scores = mirrors ? transformed : select(has_second, transformed, scores);
    decisive = select(has_second, second, select(slice(is_given, 1, 0, 1), first, 0));
  }
  const Expr is_second = squeeze(decisive > (kind == Score::probability ? 0.5 : 0.0), {1});
  const bool keeps_labels = is_one_sided || labels.dtype == DType::string;
  return {keeps_labels ? labels_at(labels, is_second) : cast(is_second, DType::i64), scores};
}

Exprs classify_among_one(const Op& op, Ensemble ensemble, const Tensor& label, const Reals& bases) {
  const Expr scores =
      plus_bases(aggregate(std::move(ensemble), samples_of(op), Aggregate::sum).scores, bases);
  const Expr is_positive = squeeze(scores > 0, {1});
  return {label.dtype == DType::string
              ? broadcast_to(constant(op.builder(), label), is_positive.shape())
              : cast(is_positive, DType::i64),
          transform_scores(cast(scores, DType::f32), post_transform_of(op))};
}

Exprs tree_classifier(Op& op) {
  const Tensor labels = strings_or_integers(op, "classlabels_strings", "classlabels_int64s");
  Ensemble ensemble = read_trees_by_id(op, "class_", labels.size());
  const Reals bases = reals_or_tensor(op, "base_values", ensemble);
  if (labels.size() == 1) return classify_among_one(op, std::move(ensemble), labels, bases);
  if (labels.size() == 2) return classify_among_two(op, std::move(ensemble), labels, bases);
  return classify_among_many(op, std::move(ensemble), labels, bases);
}

// From opset 5: branches and leaves are known by their positions in two lists --------------------

// Each ends at a NaN.
std::vector<Reals> membership_sets(const Op& op) {
  std::vector<Reals> sets(1);
  if (!op.has("membership_values")) return {};
  for (const double member : numeric_tensor(op, "membership_values").reals()) {
    if (std::isnan(member)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(member);
    }
  }
  return sets;
}

Ensemble read_trees_by_position(const Op& op) {
  op.ignore("nodes_hitrates");
  Ensemble ensemble = empty_ensemble(op, op.integer("n_targets"));
  ensemble.sets = membership_sets(op);
  ParallelLists nodes(op, "nodes_"), leaves(op, "leaf_");
  const Dims features = nodes.integers("featureids");
  const Dims trues = nodes.integers("truenodeids"), true_leaves = nodes.integers("trueleafs");
  const Dims falses = nodes.integers("falsenodeids"), false_leaves = nodes.integers("falseleafs");
  const Dims nan_is_true = nodes.flags("missing_value_tracks_true");
  const Dims modes = nodes.checked("modes", numeric_tensor(op, "nodes_modes").integers());
  const Reals splits = nodes.checked("splits", numeric_tensor(op, "nodes_splits").reals());
  const Dims targets = leaves.integers("targetids");
  const Reals weights = leaves.checked("weights", numeric_tensor(op, "leaf_weights").reals());

  const int64_t branches = std::ssize(features);
  const auto position = [&](int64_t is_leaf, int64_t id, std::string_view name) {
    return is_leaf != 0 ? branches + position_below(std::ssize(targets), id, name)
                        : position_below(branches, id, name);
  };
  for (int64_t i = 0, sets = 0; i < branches; ++i) {
    const auto test = static_cast<Ensemble::Test>(
        position_below(static_cast<int>(Ensemble::Test::leaf), modes[i], "nodes_modes"));
    if (test == Ensemble::Test::member && sets == std::ssize(ensemble.sets)) {
      fail(ErrorKind::invalid_model, "attribute \"membership_values\" has no set for node {}", i);
    }
    ensemble.nodes.push_back({test, nan_is_true[i] != 0,
                              position_below(INT32_MAX, features[i], "nodes_featureids"), splits[i],
                              position(true_leaves[i], trues[i], "nodes_truenodeids"),
                              position(false_leaves[i], falses[i], "nodes_falsenodeids"),
                              test == Ensemble::Test::member ? sets++ : 0});
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    const int64_t target = position_below(ensemble.targets, targets[i], "leaf_targetids");
    ensemble.weights.push_back({std::ssize(ensemble.nodes), target, weights[i]});
    ensemble.nodes.emplace_back();
  }
  for (const int64_t root : op.integers("tree_roots")) {
    ensemble.roots.push_back(position_below(branches, root, "tree_roots"));
  }
  return ensemble;
}

Expr tree_ensemble(Op& op) {
  const auto how = static_cast<Aggregate>(
      position_below(4, op.integer("aggregate_function", 1), "aggregate_function"));
  const auto transform = static_cast<PostTransform>(
      position_below(5, op.integer("post_transform", 0), "post_transform"));
  const Expr scores = aggregate(read_trees_by_position(op), samples_of(op), how).scores;
  return cast(transform_scores(scores, transform), real_input(op, 0).dtype());
}

}  // namespace

std::span<const Operator> tree_operators() {
  static constexpr Operator table[] = {
      {"TreeEnsemble", 5, tree_ensemble, ml_domain},
      {"TreeEnsembleClassifier", 1, tree_classifier, ml_domain},
      {"TreeEnsembleRegressor", 1, tree_regressor, ml_domain},
  };
  return table;
}

}  // namespace ringlet::onnx
