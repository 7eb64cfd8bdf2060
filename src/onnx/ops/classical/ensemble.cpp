// The primitive knows one test: whether an integer is at most a threshold. So each feature becomes
// an integer of the same order, its ordinal, and every other test becomes a search among ranges of
// those. A NaN's ordinal is above all others. For the nodes that send it the low way, the feature
// has a second column, in which it is below them.
#include "onnx/ops/classical/ensemble.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

using Test = Ensemble::Test;

// Features are gathered first if the trees read fewer than one in so many.
constexpr int64_t sparse_feature_ratio = 4;

struct Ordinals {
  DType real;

  DType dtype() const { return real == DType::f32 ? DType::i32 : DType::i64; }
  int64_t highest() const { return real == DType::f32 ? INT32_MAX : INT64_MAX; }
  int64_t lowest() const { return -highest() - 1; }

  // From sign and magnitude to two's complement, which makes the two zeros one.
  int64_t of(double value) const {
    const int64_t bits = real == DType::f32 ? std::bit_cast<int32_t>(static_cast<float>(value))
                                            : std::bit_cast<int64_t>(value);
    return bits < 0 ? lowest() - bits : bits;
  }

  Expr of(const Expr& x, const ir::Operand& of_nan) const {
    const Expr bits = bitcast(x, dtype());
    return select(equal(x, x), select(bits < 0, number(x, lowest()) - bits, bits), of_nan);
  }

  Expr number(const Expr& beside, int64_t value) const {
    return constant(beside.builder(), Tensor::of_integers(dtype(), {}, {&value, 1}));
  }
};

// The targets to which every row gives a weight: those that all the leaves of some tree have.
std::vector<bool> targets_always_given(const Ensemble& ensemble, const Dims& weight_starts) {
  std::vector<bool> is_always(ensemble.targets), is_seen(ensemble.nodes.size());
  for (const int64_t root : ensemble.roots) {
    std::unordered_map<int64_t, int64_t> leaves_with;
    int64_t leaves = 0;
    bool is_shared = false;
    for (Dims pending{root}; !pending.empty();) {
      const int64_t at = pending.back();
      pending.pop_back();
      // Whose node it is would take another search to learn, so this tree then proves nothing.
      is_shared |= is_seen[at];
      if (is_seen[at]) continue;
      is_seen[at] = true;
      const Ensemble::Node& node = ensemble.nodes[at];
      if (node.test != Test::leaf) {
        pending.insert(pending.end(), {node.if_true, node.if_false});
        continue;
      }
      for (int64_t i = weight_starts[at]; i < weight_starts[at + 1]; ++i) {
        int64_t& count = leaves_with[ensemble.weights[i].target];
        if (count == leaves) ++count;
      }
      ++leaves;
    }
    for (const auto& [target, count] : leaves_with) {
      if (count == leaves && !is_shared) is_always[target] = true;
    }
  }
  return is_always;
}

// Sorts the weights by leaf, and gives where each node's start.
Dims group_weights(Ensemble& ensemble) {
  const auto by_leaf = [](const auto& a, const auto& b) { return a.leaf < b.leaf; };
  if (!std::ranges::is_sorted(ensemble.weights, by_leaf)) {
    std::ranges::stable_sort(ensemble.weights, by_leaf);
  }
  Dims starts(ensemble.nodes.size() + 1);
  for (const Ensemble::Weight& weight : ensemble.weights) ++starts[weight.leaf + 1];
  for (size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
  return starts;
}

class TreeWriter {
 public:
  // With `counts`, each target has a second one, after all the first, whose weights are 1.
  TreeWriter(const Ensemble& ensemble, const Dims& weight_starts, Combine combine, bool counts)
      : ensemble_(ensemble),
        ordinals_{ensemble.dtype},
        op_{ensemble.targets * (counts ? 2 : 1), combine},
        written_(ensemble.nodes.size(), unvisited) {
    write_leaves(weight_starts, counts);
    for (const int64_t root : ensemble.roots) roots_.push_back(write_tree(root));
  }

  Expr apply(const Expr& x) {
    ir::Builder& builder = x.builder();
    const auto table = [&](const Dims& list) {
      return constant(builder, Tensor::of_integers(DType::i32, {std::ssize(list)}, list));
    };
    if (std::ssize(nodes_) / 4 > INT32_MAX || std::ssize(targets_) > INT32_MAX) {
      fail(ErrorKind::unsupported, "the trees have more than {} nodes or weights", INT32_MAX);
    }
    const Expr columns = number_columns(x);
    const Tensor nodes =
        Tensor::of_integers(ordinals_.dtype(), {std::ssize(nodes_) / 4, 4}, nodes_);
    const Tensor weights = Tensor::of_reals(ensemble_.dtype, {std::ssize(weights_)}, weights_);
    return make(op_, {columns, constant(builder, nodes), table(roots_), table(starts_),
                      table(targets_), constant(builder, weights)});
  }

 private:
  static constexpr int64_t unvisited = -1, on_path = -2;

  // The ordinals up to `last`, and above the last of the range before, lead to `node`.
  struct Range {
    int64_t last;
    int64_t node;
  };

  // Equal leaves become one, which leaves a forest of pure leaves with one for each class.
  void write_leaves(const Dims& weight_starts, bool counts) {
    std::unordered_map<std::string, int64_t> known;
    std::string contents;
    for (size_t at = 0; at < ensemble_.nodes.size(); ++at) {
      if (ensemble_.nodes[at].test != Test::leaf) continue;
      contents.clear();
      const auto add = [&](int64_t target, double weight) {
        targets_.push_back(target);
        weights_.push_back(weight);
        contents.append(reinterpret_cast<const char*>(&target), sizeof(int32_t));
        contents.append(reinterpret_cast<const char*>(&weight), sizeof weight);
      };
      for (int64_t i = weight_starts[at]; i < weight_starts[at + 1]; ++i) {
        const auto& [leaf, target, weight] = ensemble_.weights[i];
        if (weight != 0 || op_.combine != Combine::add) add(target, weight);
        if (counts) add(ensemble_.targets + target, 1);
      }
      // A kernel is quickest where each leaf has one weight.
      if (contents.empty() && op_.combine == Combine::add) add(0, 0);
      const auto [entry, is_new] = known.try_emplace(contents, std::ssize(known));
      const int64_t leaf = written_[at] = entry->second;
      if (is_new) {
        nodes_.insert(nodes_.end(), {0, 0, leaf, leaf});
        starts_.push_back(std::ssize(targets_));
      }
      targets_.resize(starts_.back());
      weights_.resize(starts_.back());
    }
  }

  // A tree may be far deeper than the stack.
  int64_t write_tree(int64_t root) {
    Dims path;
    const auto enter = [&](int64_t at) {
      if (written_[at] == on_path) {
        fail(ErrorKind::invalid_model, "the trees have a cycle through the node at position {}",
             at);
      }
      if (written_[at] != unvisited) return false;
      written_[at] = on_path;
      path.push_back(at);
      return true;
    };
    for (enter(root); !path.empty();) {
      const Ensemble::Node& node = ensemble_.nodes[path.back()];
      if (enter(node.if_true) || enter(node.if_false)) continue;
      written_[path.back()] = write_test(node);
      path.pop_back();
    }
    return written_[root];
  }

  int64_t write_test(const Ensemble::Node& node) {
    int64_t yes = written_[node.if_true], no = written_[node.if_false];
    const int64_t if_nan = node.nan_is_true || node.test == Test::unequal ? yes : no;
    ranges_.clear();
    if (node.test == Test::equal || node.test == Test::unequal || node.test == Test::member) {
      if (node.test == Test::unequal) std::swap(yes, no);
      add_members(
          node.test == Test::member ? ensemble_.sets[node.members] : std::span(&node.value, 1), yes,
          no);
    } else if (std::isnan(node.value)) {
      ranges_.push_back({0, no});
    } else {
      const bool is_strict = node.test == Test::less || node.test == Test::at_least;
      if (node.test == Test::at_least || node.test == Test::more) std::swap(yes, no);
      ranges_.push_back({ordinals_.of(node.value) - (is_strict ? 1 : 0), yes});
      ranges_.push_back({0, no});
    }
    ranges_.back().last = ordinals_.of(infinity);
    const bool is_nan_low = ranges_.back().node != if_nan && ranges_.front().node == if_nan;
    if (!is_nan_low && ranges_.back().node != if_nan) ranges_.push_back({0, if_nan});
    return write_search(ranges_, 2 * node.feature + (is_nan_low ? 1 : 0));
  }

  void add_members(std::span<const double> members, int64_t yes, int64_t no) {
    Dims sorted;
    for (const double member : members) {
      if (!std::isnan(member)) sorted.push_back(ordinals_.of(member));
    }
    std::ranges::sort(sorted);
    for (const int64_t member : sorted) {
      if (!ranges_.empty() && ranges_.back().last == member) continue;
      ranges_.insert(ranges_.end(), {{member - 1, no}, {member, yes}});
    }
    ranges_.push_back({0, no});
  }

  int64_t write_search(std::span<const Range> ranges, int64_t column) {
    if (ranges.size() == 1) return ranges[0].node;
    const size_t half = ranges.size() / 2;
    const int64_t low = write_search(ranges.first(half), column);
    const int64_t high = write_search(ranges.subspan(half), column);
    if (low == high) return low;
    nodes_.insert(nodes_.end(), {column, ranges[half - 1].last, low, high});
    return std::ssize(nodes_) / 4 - 1;
  }

  // Until now a node's column is twice its feature, and one more if a NaN is to be low. Gives the
  // ordinals that the nodes read, and points the nodes at them.
  Expr number_columns(const Expr& x) {
    ir::Builder& builder = x.builder();
    const size_t first_branch = 4 * (starts_.size() - 1);
    std::unordered_map<int64_t, int64_t> positions;
    Dims features, of_nan;
    for (size_t i = first_branch; i < nodes_.size(); i += 4) {
      const auto [entry, is_new] = positions.try_emplace(nodes_[i], std::ssize(features));
      if (!is_new) continue;
      features.push_back(nodes_[i] / 2);
      of_nan.push_back(nodes_[i] % 2 == 1 ? ordinals_.lowest() : ordinals_.highest());
    }
    if (features.empty()) return full(builder, ordinals_.dtype(), {x.extent(0), 1}, 0);
    const int64_t width = std::ranges::max(features) + 1;
    builder.require(less_equal(width, x.extent(1)), "the trees read feature ", width - 1,
                    ", but the input has ", x.extent(1));
    const bool is_alike = std::ranges::count(of_nan, of_nan[0]) == std::ssize(of_nan);
    const bool is_dense = width <= sparse_feature_ratio * std::ssize(features);
    for (size_t i = first_branch; i < nodes_.size(); i += 4) {
      int64_t& column = nodes_[i];
      column = is_dense ? column / 2 + (is_alike ? 0 : column % 2 * width) : positions.at(column);
    }

    const auto constants = [&](DType dtype, Dims shape, const Dims& values) {
      return constant(builder, Tensor::of_integers(dtype, std::move(shape), values));
    };
    if (!is_dense) {
      const Dims shape{std::ssize(features)};
      const Expr picked = gather(x, 1, {constants(DType::i64, shape, features)});
      return ordinals_.of(cast(picked, ensemble_.dtype),
                          constants(ordinals_.dtype(), shape, of_nan));
    }
    const Expr used = cast(slice(x, 1, 0, width), ensemble_.dtype);
    if (is_alike) return ordinals_.of(used, ordinals_.number(x, of_nan[0]));
    const Expr both =
        constants(ordinals_.dtype(), {2, 1}, {ordinals_.highest(), ordinals_.lowest()});
    return reshape(ordinals_.of(unsqueeze(used, {1}), both), {x.extent(0), 2 * width});
  }

  const Ensemble& ensemble_;
  Ordinals ordinals_;
  ir::Trees op_;
  Dims written_;  // Where each of the ensemble's nodes is among `nodes_`.
  std::vector<Range> ranges_;
  // The primitive's operands.
  Dims nodes_, roots_, starts_{0}, targets_;
  std::vector<double> weights_;
};

}  // namespace

EnsembleScores score(Ensemble ensemble, const Expr& x, Combine combine, bool wants_is_given) {
  ir::Builder& builder = x.builder();
  const int64_t targets = ensemble.targets;
  const Dims weight_starts = group_weights(ensemble);
  if (!wants_is_given) return {TreeWriter(ensemble, weight_starts, combine, false).apply(x)};

  const std::vector<bool> is_always = targets_always_given(ensemble, weight_starts);
  const auto is_settled = [&](const Ensemble::Weight& weight) { return is_always[weight.target]; };
  const bool counts = !std::ranges::all_of(ensemble.weights, is_settled);
  const Expr all = TreeWriter(ensemble, weight_starts, combine, counts).apply(x);
  if (!counts) return {all, constant(builder, Tensor::of({1, targets}, is_always))};
  const Expr given = slice(all, 1, targets, targets);
  return {slice(all, 1, 0, targets), (given >= 1) & (given < infinity)};
}

}  // namespace ringlet::onnx
