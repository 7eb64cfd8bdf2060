// Linear algebra: Einstein summation and determinants.
#include <algorithm>
#include <map>
#include <string>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/network/network.hpp"

namespace ringlet::onnx {
namespace {

// Einsum ----------------------------------------------------------------------------------------

// A letter's label is its character code. The axes under "..." are labelled -n to -1.
using Labels = Dims;

struct Factor {
  Expr value;
  Labels labels;
};

constexpr std::string_view ellipsis = "...";

bool has_label(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

int64_t position_of(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

using onnx::joined;

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Those of `labels` that are, or are not, among `others`.
Labels filter(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](int64_t label) { return has_label(others, label) != among; });
  return labels;
}

Labels parse_term(std::string_view term, int64_t unnamed_axes) {
  const size_t dots = term.find(ellipsis);
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    const char letter = term[i];
    if (i == dots) {
      for (int64_t label = -unnamed_axes; label < 0; ++label) labels.push_back(label);
      i += ellipsis.size() - 1;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail(ErrorKind::invalid_model, "{} is not a term of an equation", quote(term));
    }
  }
  return labels;
}

std::vector<Factor> parse_factors(std::string_view terms, const Exprs& inputs) {
  if (std::count(terms.begin(), terms.end(), ',') + 1 != std::ssize(inputs)) {
    fail(ErrorKind::invalid_model, "{} does not name {} inputs", quote(terms), inputs.size());
  }
  std::vector<Factor> factors;
  for (const Expr& x : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels labels = parse_term(term, x.rank() - std::ssize(parse_term(term, 0)));
    require_rank(x, std::ssize(labels), "the input for " + quote(term));
    factors.push_back({widen(x), labels});
  }
  return factors;
}

// Without a term, the output has the unnamed axes and then each letter that appears once.
Labels output_labels(std::optional<std::string_view> term, const std::vector<Factor>& factors) {
  std::map<int64_t, int> counts;
  for (const Factor& factor : factors) {
    for (const int64_t label : factor.labels) ++counts[label];
  }
  if (!term) {
    std::erase_if(counts, [](const auto& entry) { return entry.first > 0 && entry.second > 1; });
    Labels labels;
    for (const auto& entry : counts) labels.push_back(entry.first);
    return labels;
  }
  Labels labels = parse_term(*term, counts.empty() ? 0 : -counts.begin()->first);
  for (const int64_t label : labels) {
    if (counts.erase(label) == 0) {
      fail(ErrorKind::invalid_model, "the output {} has a new or repeated letter", quote(*term));
    }
  }
  return labels;
}

// Puts the axes in the order of `labels`.
Expr arrange(const Factor& factor, const Labels& labels) {
  Dims permutation;
  for (const int64_t label : labels) permutation.push_back(position_of(factor.labels, label));
  return transpose(factor.value, permutation);
}

// Where a label repeats, keeps the diagonal.
Factor take_diagonals(Factor factor) {
  Expr& x = factor.value;
  for (int64_t axis = x.rank(); axis-- > 0;) {
    const int64_t first = position_of(factor.labels, factor.labels[axis]);
    if (first == axis) continue;
    const Extent length = x.extent(axis);
    x.builder().require(equal(length, x.extent(first)), "a diagonal of ", x.shape(),
                        " is not square");
    Shape shape = x.shape();
    shape[first] = shape[first] * length;
    shape.erase(shape.begin() + axis);
    x = slice(reshape(move_axis(x, axis, first + 1), shape), first, 0, x.extent(first), length + 1);
    factor.labels.erase(factor.labels.begin() + axis);
  }
  return factor;
}

Factor sum_all_but(const Factor& factor, const Labels& needed) {
  Dims axes;
  for (const int64_t label : filter(factor.labels, needed, false)) {
    axes.push_back(position_of(factor.labels, label));
  }
  return {squeeze(sum(factor.value, axes), axes), filter(factor.labels, needed, true)};
}

Shape extents_of(const Factor& factor, const Labels& labels) {
  Shape shape;
  for (const int64_t label : labels) {
    shape.push_back(factor.value.extent(position_of(factor.labels, label)));
  }
  return shape;
}

// Multiplies two factors as matrices, and sums over the shared labels that are not needed.
Factor contract(const Factor& a, const Factor& b, const Labels& needed) {
  const Labels shared = filter(a.labels, b.labels, true);
  const Labels batch = filter(shared, needed, true);
  const Labels inner = filter(shared, needed, false);
  const Shape depth =
      broadcast_shapes(a.value.builder(), extents_of(a, inner), extents_of(b, inner));
  const auto as_matrix = [&](const Factor& factor, const Labels& own) {
    const Labels outer = joined(batch, own);
    const Expr whole = broadcast_to(arrange(factor, joined(outer, inner)),
                                    joined(extents_of(factor, outer), depth));
    return reshape(whole, joined(extents_of(factor, batch),
                                 {product(extents_of(factor, own)), product(depth)}));
  };
  const Labels rows = filter(a.labels, shared, false);
  const Labels columns = filter(b.labels, shared, false);
  const Expr left = as_matrix(a, rows);
  const Expr right = move_axis(as_matrix(b, columns), -1, -2);
  const Expr result = inner.empty() ? left * right : matmul(left, right);
  const Shape own_shape = joined(extents_of(a, rows), extents_of(b, columns));
  return {reshape(result, joined(extents_between(result, 0, result.rank() - 2), own_shape)),
          joined(batch, joined(rows, columns))};
}

// Puts off an outer product for as long as another factor shares a label with those so far.
std::vector<Factor> in_connected_order(std::vector<Factor> factors) {
  Labels seen;
  for (auto next = factors.begin(); next != factors.end(); ++next) {
    const auto linked = std::find_if(next, factors.end(), [&](const Factor& factor) {
      return !filter(factor.labels, seen, true).empty();
    });
    if (linked != factors.end()) std::rotate(next, linked, linked + 1);
    seen = joined(seen, filter(next->labels, seen, false));
  }
  return factors;
}

Expr einsum(Op& op) {
  std::string text = op.string("equation");
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  const std::vector<Factor> factors =
      in_connected_order(parse_factors(equation.substr(0, arrow), op.inputs()));
  const Labels output = output_labels(
      arrow == std::string_view::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
      factors);

  // needed[i] has the labels that must outlive factor i.
  std::vector<Labels> needed(factors.size(), output);
  for (size_t i = factors.size() - 1; i > 0; --i) {
    needed[i - 1] = joined(needed[i], filter(factors[i].labels, needed[i], false));
  }
  Factor total = sum_all_but(take_diagonals(factors[0]), needed[0]);
  for (size_t i = 1; i < factors.size(); ++i) {
    const Factor next = sum_all_but(take_diagonals(factors[i]), joined(needed[i], total.labels));
    total = contract(total, next, needed[i]);
  }
  return cast(arrange(total, output), op.input(0).dtype());
}

// Det -------------------------------------------------------------------------------------------

Expr determinant(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = real_input(op, 0);
  require_min_rank(x, 2, "the input");
  const Extent order = builder.unify(x.extent(-1), x.extent(-2), x.shape(), " is not square");
  const Shape batch = extents_between(x, 0, x.rank() - 2);
  if (order == 0) return full(builder, x.dtype(), batch, 1);
  const Expr matrices = reshape(cast(x, DType::f64), {product(batch), order, order});
  return cast(reshape(make(ir::Determinant{}, {matrices}), batch), x.dtype());
}

}  // namespace

std::span<const Operator> algebra_operators() {
  static constexpr Operator table[] = {
      {"Det", 11, determinant},
      {"Einsum", 12, einsum},
  };
  return table;
}

}  // namespace ringlet::onnx
