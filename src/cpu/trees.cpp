// The kernel for tree ensembles.
//
// Which way a row goes is unpredictable, so no step branches on it. Eight walks advance together,
// to hide the latency of their loads: eight rows down one tree, or with fewer rows, one row down
// eight trees. A leaf leads to itself, so a group takes a fixed number of steps. The walks that are
// then unfinished are gathered into new groups, and so a deep path delays no other.
//
// Weights are combined in the order of the trees, whatever the number of rows or threads.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"

namespace ringlet::cpu {
namespace {

constexpr int64_t walks_per_group = 8;
// A tile's leaves and unfinished walks stay in L1, beside the tops of its trees.
constexpr int64_t walks_per_tile = 1024;
// As many rows as use a tree each time that it is read from memory.
constexpr int64_t rows_per_tile = 128;
// Regrouping costs about as much as two steps.
constexpr int steps_between_regrouping = 3;

template <class Key>
struct TreeNode {
  Key feature;
  Key threshold;
  std::array<Key, 2> next;
};

// What the kernel learns from its constant operands.
struct Forest {
  std::vector<int> first_steps;  // For each tree, enough to finish most walks.
  int64_t work_per_row = 0;
  bool has_single_weights = true;  // Each leaf has exactly one.
};

// Empty if the operands are not constants, or could lead a walk astray.
template <class Key>
std::optional<Forest> survey_forest(const ir::Trees& op, const ir::Node& node) {
  if (!std::ranges::all_of(std::span(node.operands()).subspan(1, 4), ir::constant_of)) return {};
  const Tensor table = constant_of(node.operand(1))->dense();
  const std::span nodes(table.as<TreeNode<Key>>(), table.shape[0]);
  const Dims roots = constant_of(node.operand(2))->integers();
  const Dims starts = constant_of(node.operand(3))->integers();
  const Dims targets = constant_of(node.operand(4))->integers();
  const int64_t leaves = std::ssize(starts) - 1;
  const int64_t features = node.operand(0)->shape()[1].range().low;
  const auto below = [](int64_t end) { return [=](int64_t i) { return i >= 0 && i < end; }; };
  if (leaves < 1 || leaves > std::ssize(nodes) || std::ssize(nodes) > INT32_MAX || starts[0] != 0 ||
      starts.back() != std::ssize(targets) || !std::ranges::is_sorted(starts) ||
      !std::ranges::all_of(roots, below(std::ssize(nodes))) ||
      !std::ranges::all_of(targets, below(op.targets))) {
    return {};
  }

  Forest forest;
  struct Depth {
    float longest = 0;
    float expected = 0;  // If either way is as likely.
  };
  std::vector<Depth> depths(nodes.size());
  for (int64_t i = 0; i < std::ssize(nodes); ++i) {
    const auto [low, high] = nodes[i].next;
    const bool is_sound = i < leaves ? low == i && high == i : below(i)(low) && below(i)(high);
    if (!is_sound || !below(features)(nodes[i].feature)) return {};
    if (i < leaves) {
      forest.has_single_weights &= starts[i] + 1 == starts[i + 1];
    } else {
      depths[i] = {1 + std::max(depths[low].longest, depths[high].longest),
                   1 + (depths[low].expected + depths[high].expected) / 2};
    }
  }
  for (const int64_t root : roots) {
    const auto [longest, expected] = depths[root];
    forest.first_steps.push_back(static_cast<int>(std::min(longest, std::ceil(expected) + 2)));
    forest.work_per_row += 4 * forest.first_steps.back() + 10;  // A step takes about 0.6 ns.
  }
  return forest;
}

// Finds the leaves that a few rows reach in a few trees.
template <class Key>
class TileWalker {
 public:
  TileWalker(const Call& call, const Forest& forest)
      : nodes_(call.operands[1].as<TreeNode<Key>>()),
        roots_(call.operands[2].as<uint32_t>()),
        first_steps_(forest.first_steps.data()),
        leaves_(call.operands[3].shape[0] - 1),
        width_(call.operands[0].shape[1]) {}

  static int64_t trees_per_tile(int64_t rows) {
    const int64_t groups = (rows + walks_per_group - 1) / walks_per_group;
    if (rows >= walks_per_group) return walks_per_tile / (groups * walks_per_group);
    return walks_per_tile / rows / walks_per_group * walks_per_group;
  }

  // `reached` is [trees, rows]. A last group that is not full repeats some walks.
  void walk(const Key* x, int64_t rows, int64_t first_tree, int64_t trees, uint32_t* reached) {
    const uint32_t* roots = roots_ + first_tree;
    const int* steps = first_steps_ + first_tree;
    const int64_t width = width_;
    Walk* end = unfinished_.data();
    if (rows >= walks_per_group) {
      for (int64_t tree = 0; tree < trees; ++tree) {
        for (int64_t group = 0; group < rows; group += walks_per_group) {
          const int64_t row = std::min(group, rows - walks_per_group);
          end = advance(steps[tree], reached, end, [&](int64_t i) {
            return Walk{x + (row + i) * width, roots[tree], uint32_t(tree * rows + row + i)};
          });
        }
      }
    }
    for (int64_t row = 0; row < rows && rows < walks_per_group; ++row) {
      for (int64_t group = 0; group < trees; group += walks_per_group) {
        end = advance(steps[group], reached, end, [&](int64_t i) {
          const int64_t tree = std::min(group + i, trees - 1);
          return Walk{x + row * width, roots[tree], uint32_t(tree * rows + row)};
        });
      }
    }
    finish(end, reached);
  }

 private:
  struct Walk {
    const Key* row;
    uint32_t node;
    uint32_t slot;  // In `reached`.
  };

  void finish(Walk* end, uint32_t* reached) {
    Walk* const begin = unfinished_.data();
    while (end != begin) {
      const Walk* const last = std::exchange(end, begin) - 1;
      std::fill_n(unfinished_.begin() + (last - begin) + 1, walks_per_group - 1, *last);
      for (const Walk* group = begin; group <= last; group += walks_per_group) {
        end = advance(steps_between_regrouping, reached, end, [&](int64_t i) { return group[i]; });
      }
    }
  }

  // Takes steps on the walks that `walk_at` gives, and appends the unfinished ones at `end`, which
  // may be where they came from.
  [[gnu::always_inline]] Walk* advance(int steps, uint32_t* reached, Walk* end,
                                       const auto& walk_at) const {
    const TreeNode<Key>* const nodes = nodes_;
    std::array<uint32_t, walks_per_group> at;
    std::array<const Key*, walks_per_group> rows;
#pragma GCC unroll 8
    for (int i = 0; i < walks_per_group; ++i) at[i] = walk_at(i).node, rows[i] = walk_at(i).row;
    for (; steps > 0; --steps) {
#pragma GCC unroll 8
      for (int i = 0; i < walks_per_group; ++i) {
        const TreeNode<Key>& node = nodes[at[i]];
        at[i] = static_cast<uint32_t>(node.next[rows[i][node.feature] > node.threshold]);
      }
    }
    uint32_t highest = 0;
#pragma GCC unroll 8
    for (int i = 0; i < walks_per_group; ++i) {
      reached[walk_at(i).slot] = at[i];
      highest = std::max(highest, at[i]);
    }
    const uint32_t leaves = leaves_;
    if (highest < leaves) return end;
#pragma GCC unroll 8
    for (int i = 0; i < walks_per_group; ++i) {
      *end = {rows[i], at[i], walk_at(i).slot};
      end += at[i] >= leaves;
    }
    return end;
  }

  const TreeNode<Key>* nodes_;
  const uint32_t* roots_;
  const int* first_steps_;
  uint32_t leaves_;
  int64_t width_;
  std::array<Walk, walks_per_tile + walks_per_group> unfinished_;
};

// The leaves that some rows have reached in some trees.
struct Reached {
  const uint32_t* leaves;  // [trees, rows]
  int64_t trees;
  int64_t first_row;
  int64_t rows;
  bool has_first_tree;
};

template <class Weight>
void combine_weights(const ir::Trees& op, const Forest& forest, const Call& call,
                     const Reached& reached) {
  const auto [leaves, trees, first_row, rows, has_first_tree] = reached;
  const auto* starts = call.operands[3].as<int32_t>();
  const auto* targets = call.operands[4].as<int32_t>();
  const auto* weights = call.operands[5].as<Weight>();
  const int64_t width = op.targets;
  Weight* scores = call.results[0].as<Weight>() + first_row * width;
  const bool adds = op.combine == ir::Combine::add, lowers = op.combine == ir::Combine::min;
  if (has_first_tree) {
    constexpr Weight infinity = std::numeric_limits<Weight>::infinity();
    std::fill_n(scores, rows * width, adds ? 0 : (lowers ? infinity : -infinity));
  }

  if (adds && forest.has_single_weights && width == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      Weight total = scores[row];
      for (int64_t tree = 0; tree < trees; ++tree) total += weights[leaves[tree * rows + row]];
      scores[row] = total;
    }
    return;
  }
  const uint32_t* leaf = leaves;
  for (int64_t tree = 0; tree < trees; ++tree) {
    for (Weight* row = scores; row < scores + rows * width; row += width, ++leaf) {
      if (adds && forest.has_single_weights) {
        row[targets[*leaf]] += weights[*leaf];
        continue;
      }
      for (int32_t i = starts[*leaf]; i < starts[*leaf + 1]; ++i) {
        Weight& score = row[targets[i]];
        score = adds ? score + weights[i]
                     : (lowers ? std::min(score, weights[i]) : std::max(score, weights[i]));
      }
    }
  }
}

template <class Key>
struct TreesKernel {
  ir::Trees op;
  std::shared_ptr<const Forest> forest;

  void prepare(const Call& /*call*/) {}

  void run(Call& call) const {
    const int64_t rows = call.operands[0].shape[0];
    const int64_t tasks = task_count(*call.threads, rows * forest->work_per_row);
    // Threads that share the trees each keep only their own in cache, but one combines the weights.
    if (tasks > 1 && rows <= rows_per_tile && rows < 2 * walks_per_group * tasks) {
      return share_trees(call, rows, tasks);
    }
    const int64_t groups = (rows + walks_per_group - 1) / walks_per_group;
    for_ranges(*call.threads, groups, walks_per_group * forest->work_per_row,
               [&](int64_t begin, int64_t end) {
                 end = std::min(end * walks_per_group, rows);
                 for (int64_t row = begin * walks_per_group; row < end; row += rows_per_tile) {
                   score_rows(call, row, std::min(rows_per_tile, end - row));
                 }
               });
  }

  void score_rows(const Call& call, int64_t first, int64_t rows) const {
    const Key* x = call.operands[0].as<Key>() + first * call.operands[0].shape[1];
    const int64_t trees = call.operands[2].shape[0], tile = TileWalker<Key>::trees_per_tile(rows);
    TileWalker<Key> walker(call, *forest);
    std::array<uint32_t, walks_per_tile> reached;
    for (int64_t tree = 0; tree == 0 || tree < trees; tree += tile) {
      const int64_t count = std::min(tile, trees - tree);
      walker.walk(x, rows, tree, count, reached.data());
      combine(call, {reached.data(), count, first, rows, tree == 0});
    }
  }

  void share_trees(const Call& call, int64_t rows, int64_t tasks) const {
    const int64_t trees = call.operands[2].shape[0], tile = TileWalker<Key>::trees_per_tile(rows);
    auto* reached = reinterpret_cast<uint32_t*>(call.scratch(trees * rows * sizeof(uint32_t)));
    call.threads->run(tasks, [&](int64_t task, int /*worker*/) {
      TileWalker<Key> walker(call, *forest);
      const int64_t end = trees * (task + 1) / tasks;
      for (int64_t tree = trees * task / tasks; tree < end; tree += tile) {
        walker.walk(call.operands[0].as<Key>(), rows, tree, std::min(tile, end - tree),
                    reached + tree * rows);
      }
    });
    combine(call, {reached, trees, 0, rows, true});
  }

  void combine(const Call& call, const Reached& reached) const {
    (call.results[0].dtype == DType::f32 ? combine_weights<float>
                                         : combine_weights<double>)(op, *forest, call, reached);
  }
};

template <class Key>
std::optional<Kernel> trees_kernel(const ir::Trees& op, const ir::Node& node) {
  std::optional<Forest> forest = survey_forest<Key>(op, node);
  if (!forest) return {};
  return make_kernel("trees", TreesKernel<Key>{op, std::make_shared<Forest>(*std::move(forest))},
                     std::vector(node.operands().size(), Needs::dense));
}

}  // namespace

std::optional<Kernel> tuned_kernel(const ir::Trees& op, const ir::Node& node) {
  return node.operand(0)->dtype() == DType::i32 ? trees_kernel<int32_t>(op, node)
                                                : trees_kernel<int64_t>(op, node);
}

}  // namespace ringlet::cpu
