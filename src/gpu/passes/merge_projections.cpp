// Makes one launch of a few products of the same value by constant matrices, as Q, K and V are. One
// that lacks a bias or a scale that another has gets -0 or 1 there, which changes no number.
//
//   %q = matmul %x, %wq, %bq  epilogue ($0 + $1) * 8      %p = matmul %x, [%wq, %wk], [%bq, -0],
//   [8, 1] %k = matmul %x, %wk                              =>   %q = slice %p
//                                                         %k = slice %p
#include <algorithm>
#include <map>
#include <set>

#include "gpu/passes/gpu_passes.hpp"
#include "ir/builder/expr.hpp"
#include "passes/rewriting.hpp"
#include "passes/weights.hpp"
#include "reference/reference.hpp"
#include "support/files/files.hpp"

namespace ringlet::gpu {

using namespace ir;

namespace {

// With more, as for experts or for each layer's cross attention, the results take too much memory.
constexpr size_t most_merged_projections = 3;
// Smaller products are steps of fused kernels, where they take no launch.
constexpr int64_t fewest_merged_weights = 1 << 16;

// A link in an epilogue: a cast, or else a sum or a product with one number or one for each column.
struct ColumnStep {
  ScalarOp op;
  DType dtype;
  std::vector<double> numbers;
};

struct Projection {
  Node* node;
  Tensor weights;
  std::vector<ColumnStep> steps;
};

std::vector<double> column_numbers(const Node& product, const Formula& formula, int32_t index) {
  const Instruction& term = formula.code[index];
  if (term.op == ScalarOp::cast && term.dtype == DType::f32) {
    const Instruction& narrow = formula.code[term.arguments[0]];
    const bool is_exact = narrow.dtype == DType::f16 || narrow.dtype == DType::bf16;
    return is_exact ? column_numbers(product, formula, term.arguments[0]) : std::vector<double>();
  }
  if (term.op == ScalarOp::constant) return {term.real};
  if (term.op != ScalarOp::operand || term.integer == 0) return {};
  const Tensor* row = constant_of(product.operand(term.integer + 1));
  const bool is_row = row != nullptr && (row->rank() == 0 || row->size() == row->shape.back());
  return is_row ? row->reals() : std::vector<double>();
}

std::optional<Projection> as_projection(Node& node) {
  const std::optional<Tensor> weights = passes::constant_weights(node.operand(1));
  if (!weights || weights->rank() != 2 || weights->size() < fewest_merged_weights ||
      !is_float(weights->dtype)) {
    return {};
  }
  Projection projection{&node, *weights};
  const Formula& formula = node.as<MatMul>()->epilogue;
  if (formula.empty()) return projection;
  const Instruction* link = &formula.code.back();
  while (link->op != ScalarOp::operand) {
    ColumnStep step{link->op, link->dtype};
    int32_t next = link->arguments[0];
    if (link->op == ScalarOp::add || link->op == ScalarOp::mul) {
      step.numbers = column_numbers(node, formula, link->arguments[1]);
      if (step.numbers.empty()) {
        step.numbers = column_numbers(node, formula, std::exchange(next, link->arguments[1]));
      }
    }
    if (!is_float(link->dtype) || (link->op != ScalarOp::cast && step.numbers.empty())) return {};
    projection.steps.insert(projection.steps.begin(), std::move(step));
    link = &formula.code[next];
  }
  return link->integer == 0 ? std::optional(projection) : std::nullopt;
}

// The steps of the longest epilogue, with the numbers of all. Nothing unless it holds the others.
std::optional<std::vector<ColumnStep>> merged_steps(std::span<const Projection> family) {
  const auto length = [](const Projection& each) { return each.steps.size(); };
  std::vector<ColumnStep> merged = std::ranges::max_element(family, {}, length)->steps;
  for (ColumnStep& step : merged) step.numbers.clear();
  for (const Projection& each : family) {
    if (each.weights.dtype != family[0].weights.dtype ||
        each.node->result()->dtype() != family[0].node->result()->dtype()) {
      return {};
    }
    auto own = each.steps.begin();
    for (ColumnStep& step : merged) {
      const bool has_it = own != each.steps.end() && own->op == step.op && own->dtype == step.dtype;
      if (step.op == ScalarOp::cast && !has_it) return {};
      const std::vector<double> numbers =
          has_it ? own++->numbers : std::vector{step.op == ScalarOp::add ? -0.0 : 1.0};
      for (int64_t column = 0; !numbers.empty() && column < each.weights.shape[1]; ++column) {
        step.numbers.push_back(numbers[column % numbers.size()]);
      }
    }
    if (own != each.steps.end()) return {};
  }
  return merged;
}

class ProjectionMerger {
 public:
  void merge_all(ir::Function& function) {
    find_families(function);
    for (const Family& family : families_) {
      for (const Projection& each : family) {
        uses_[each.weights.data].insert(merged_steps(family) ? key_of(family) : Key());
      }
    }
    // Merging weights that are also read in another way would keep them twice.
    const auto has_one_use = [&](const Projection& each) {
      return uses_.at(each.weights.data).size() == 1;
    };
    for (const Family& family : families_) {
      if (family.size() < 2 || family.size() > most_merged_projections) continue;
      const auto steps = merged_steps(family);
      if (steps && std::ranges::all_of(family, has_one_use)) merge(family, *steps);
    }
  }

 private:
  using Family = std::vector<Projection>;
  using Key = std::vector<std::tuple<const std::byte*, DType, Dims, Dims>>;

  static Key key_of(const Family& family) {
    Key key;
    for (const Projection& each : family) {
      const Tensor& weights = each.weights;
      key.emplace_back(weights.data, weights.dtype, weights.shape, weights.strides);
    }
    return key;
  }

  void find_families(ir::Function& function) {
    std::map<std::pair<const Value*, const Region*>, size_t> places;
    walk(function, [&](Node& node) {
      if (!node.is<MatMul>()) return;
      if (std::optional<Projection> projection = as_projection(node)) {
        const auto [place, is_new] =
            places.try_emplace({node.operand(0), &node.parent()}, families_.size());
        if (is_new) families_.emplace_back();
        families_[place->second].push_back(*std::move(projection));
      } else if (const auto weights = passes::constant_weights(node.operand(1))) {
        uses_[weights->data].emplace();
      }
    });
  }

  // The branches of a merged decoder share their weights, and so share the joined ones.
  const Tensor& joined_weights(const Family& family) {
    const auto [found, is_new] = joined_.try_emplace(key_of(family));
    if (!is_new) return found->second;
    std::vector<Tensor> parts;
    for (const Projection& each : family) parts.push_back(each.weights.dense());
    found->second = reference::compute(Concat{1}, parts)[0];
    for (const Projection& each : family) release_pages(each.weights);
    return found->second;
  }

  void merge(const Family& family, const std::vector<ColumnStep>& steps) {
    Node& first = *family[0].node;
    Builder builder(first);
    const DType dtype = first.operand(1)->dtype();
    const Tensor& weights = joined_weights(family);
    Values operands{first.operand(0), builder.insert(Const{weights}).result()};
    if (weights.dtype != dtype) {
      const Map widening{casting(weights.dtype, dtype), operands[1]->shape()};
      operands[1] = builder.insert(widening, {operands[1]}).result();
    }
    MatMul op = *first.as<MatMul>();
    Formula& formula = op.epilogue = {};
    int32_t last = steps.empty() ? 0 : formula.operand(0, sum_dtype(first.operand(0)->dtype()));
    for (const auto& [kind, type, numbers] : steps) {
      Instruction link{kind, type, {last}};
      if (kind != ScalarOp::cast) {
        link.arguments[1] = formula.operand(std::ssize(operands) - 1, type);
        const Tensor row = Tensor::of_reals(type, {weights.shape[1]}, numbers);
        operands.push_back(builder.insert(Const{row}).result());
      }
      last = formula.append(link);
    }
    Node& merged = builder.insert(std::move(op), std::move(operands));
    const Expr all(builder, merged.result());
    Values slices;
    for (int64_t start = 0; const Projection& each : family) {
      slices.push_back(slice(all, all.rank() - 1, start, each.weights.shape[1]).value());
      start += each.weights.shape[1];
    }
    for (size_t i = 0; i < family.size(); ++i) {
      passes::replace_node(*family[i].node, slices[i], &merged);
    }
  }

  std::vector<Family> families_;
  std::map<const std::byte*, std::set<Key>> uses_;  // An empty key is a use that is not merged.
  std::map<Key, Tensor> joined_;
};

}  // namespace

void merge_projections(ir::Function& function) { ProjectionMerger().merge_all(function); }

}  // namespace ringlet::gpu
