// Primitives that search a table or a tree.
#include <algorithm>
#include <limits>
#include <unordered_map>

#include "reference/definitions.hpp"

namespace ringlet::reference {
namespace {

template <class Key>
Tensor look_up(const Tensor& x, const Tensor& keys) {
  std::unordered_map<Key, int64_t> positions;
  for (int64_t i = 0; i < keys.shape[0]; ++i) positions.try_emplace(keys.as<Key>()[i], i);
  Tensor result = Tensor::empty(DType::i64, x.shape);
  for (int64_t i = 0, count = x.size(); i < count; ++i) {
    const auto found = positions.find(x.as<Key>()[i]);
    result.as<int64_t>()[i] = found != positions.end() ? found->second : -1;
  }
  return result;
}

bool is_below(int64_t index, int64_t end) { return index >= 0 && index < end; }

int64_t leaf_reached(DimsView row, const Dims& nodes, int64_t leaves, int64_t node) {
  for (int64_t parent = std::ssize(nodes) / 4;;) {
    expect(is_below(node, parent), "a tree's node does not precede its parent");
    if (node < leaves) return node;
    const int64_t* branch = &nodes[4 * node];
    expect(is_below(branch[0], std::ssize(row)), "a tree reads a feature that is not there");
    parent = std::exchange(node, row[branch[0]] <= branch[1] ? branch[2] : branch[3]);
  }
}

template <class Weight>
Tensor score_rows(const ir::Trees& op, Operands operands) {
  const Dims x = operands[0].integers(), nodes = operands[1].integers();
  const Dims roots = operands[2].integers(), starts = operands[3].integers();
  const Dims targets = operands[4].integers();
  const Tensor weights = operands[5].dense();
  const int64_t rows = operands[0].shape[0], features = operands[0].shape[1];

  constexpr Weight infinity = std::numeric_limits<Weight>::infinity();
  const bool adds = op.combine == ir::Combine::add, lowers = op.combine == ir::Combine::min;
  Tensor result = Tensor::empty(weights.dtype, {rows, op.targets});
  std::fill_n(result.as<Weight>(), result.size(), adds ? 0 : (lowers ? infinity : -infinity));
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t root : roots) {
      const int64_t leaf = leaf_reached(DimsView(x).subspan(row * features, features), nodes,
                                        std::ssize(starts) - 1, root);
      for (int64_t i = starts[leaf]; i < starts[leaf + 1]; ++i) {
        expect(is_below(i, std::ssize(targets)) && is_below(targets[i], op.targets),
               "a leaf's weight or target is not there");
        Weight& score = result.as<Weight>()[row * op.targets + targets[i]];
        const Weight weight = weights.as<Weight>()[i];
        score =
            adds ? score + weight : (lowers ? std::min(score, weight) : std::max(score, weight));
      }
    }
  }
  return result;
}

}  // namespace

Tensor evaluate(const ir::Lookup& op, Operands operands) {
  const Tensor x = operands[0].dense(), keys = op.keys.dense();
  return x.dtype == DType::string ? look_up<std::string_view>(x, keys) : look_up<int64_t>(x, keys);
}

Tensor evaluate(const ir::Trees& op, Operands operands) {
  return operands[5].dtype == DType::f32 ? score_rows<float>(op, operands)
                                         : score_rows<double>(op, operands);
}

}  // namespace ringlet::reference
