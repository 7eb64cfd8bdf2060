// Operators on strings and tokens.
#include <algorithm>

#include "onnx/ops/array.hpp"
#include "onnx/ops/operands.hpp"

namespace ringlet::onnx {
namespace {

using ir::StringFunction;

Expr string_input(const Op& op, size_t index) {
  const Expr x = op.input(index);
  if (x.dtype() != DType::string) {
    fail(ErrorKind::invalid_model, "input {} must hold strings, not {}", index, x.dtype());
  }
  return x;
}

Expr string_list(const Op& op, std::string_view name) {
  const std::vector<std::string> strings = op.strings(name);
  return constant(op.builder(), Tensor::of_strings({std::ssize(strings)}, strings));
}

Expr apply_to_pair(const ir::Strings& function, const Expr& a, const Expr& b) {
  const Shape shape = broadcast_shapes(a.builder(), a.shape(), b.shape());
  return make(function, {broadcast_to(a, shape), broadcast_to(b, shape)});
}

Expr string_concat(Op& op) {
  return apply_to_pair({StringFunction::join}, string_input(op, 0), string_input(op, 1));
}

Exprs string_split(Op& op) {
  const Expr x = string_input(op, 0);
  ir::Strings function{StringFunction::count_pieces, op.string("delimiter", ""),
                       op.integer("maxsplit", -1)};
  const Expr counts = make(function, {x});
  const Extent most = max(as_extent(reduce(counts, Combine::max, all_axes(x.rank()))), 0);
  function.function = StringFunction::piece;
  return {apply_to_pair(function, unsqueeze(x, {-1}), iota(op.builder(), most)), counts};
}

Expr without_stopwords(const Op& op, const Expr& words) {
  const bool is_case_sensitive = op.flag("is_case_sensitive");
  if (!op.has("stopwords")) return words;
  const auto key = [&](const Expr& x) {
    return is_case_sensitive ? x : make(ir::Strings{StringFunction::lower}, {x});
  };
  const Expr matches = equal(unsqueeze(key(words), {1}), key(string_list(op, "stopwords")));
  return gather(words, 0, {true_positions(~squeeze(reduce(matches, Combine::max, {1}), {1}))});
}

Expr string_normalizer(Op& op) {
  const std::string locale = op.string("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    fail(ErrorKind::unsupported, "the case rules of locale {} are not supported", quote(locale));
  }
  const Expr x = string_input(op, 0);
  if (x.rank() != 2) require_rank(x, 1, "the input");
  Expr words = without_stopwords(op, x.rank() == 2 ? squeeze(x, {0}) : x);
  if (const size_t action = op.choice("case_change_action", {"NONE", "LOWER", "UPPER"})) {
    words = make(ir::Strings{action == 1 ? StringFunction::lower : StringFunction::upper}, {words});
  }
  // Where no word is left, one empty string stands in.
  words = pad(words, {0}, {equal(words.extent(0), 0)});
  return x.rank() == 2 ? unsqueeze(words, {0}) : words;
}

// TfIdfVectorizer -------------------------------------------------------------------------------

// How often each of the n-grams [count, n] occurs in each row of tokens, with at most `most_skips`
// tokens between its members. Gives f32 [rows, count].
Expr count_grams(const Expr& tokens, const Expr& grams, int64_t most_skips) {
  const Extent& length = tokens.extent(1);
  const Extent& n = grams.extent(1);
  const auto add_stride = [&](const Extent& skips, const Exprs& totals) {
    ir::Builder& builder = tokens.builder();
    const Extent places = max(length - (n - 1) * (skips + 1), 0);
    const Expr positions = iota(builder, places, 0, 3) + iota(builder, n, 2, 3) * (skips + 1);
    const Expr matches = reduce(equal(gather(tokens, 1, {positions}), grams), Combine::min, {3});
    return Exprs{totals[0] + squeeze(sum(cast(matches, DType::f32), {1}), {1, 3})};
  };
  const Expr zeros = full(tokens.builder(), DType::f32, {tokens.extent(0), grams.extent(0)}, 0);
  const Extent strides = n == 1 ? 1 : min(most_skips, length) + 1;
  return repeat(tokens.builder(), strides, {zeros}, add_stride)[0];
}

Expr gram_pool(const Op& op) {
  if (op.has("pool_strings")) return string_list(op, "pool_strings");
  const Dims pool = op.integers("pool_int64s");
  return constant(op.builder(), Tensor::of({std::ssize(pool)}, pool));
}

// Gives f32 [rows, n-grams in the pool].
Expr count_pool(const Op& op, const Expr& tokens) {
  const Expr pool = gram_pool(op);
  const int64_t shortest = op.integer("min_gram_length");
  const int64_t longest = op.integer("max_gram_length");
  const int64_t most_skips = op.integer("max_skip_count");
  Dims starts = op.integers("ngram_counts");
  starts.push_back(pool.size().offset());
  if (starts.front() < 0 || !std::is_sorted(starts.begin(), starts.end()) || most_skips < 0) {
    fail(ErrorKind::invalid_model, "ngram_counts or max_skip_count is out of range");
  }
  Exprs counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const int64_t size = starts[n] - starts[n - 1];
    const Expr grams = reshape(slice(pool, 0, starts[n - 1], size), {size / n, n});
    counts.push_back(shortest <= n && n <= longest
                         ? count_grams(tokens, grams, most_skips)
                         : full(op.builder(), DType::f32, {tokens.extent(0), size / n}, 0));
  }
  return concat(counts, 1);
}

Expr weigh(const Op& op, const Expr& counts) {
  const size_t mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<double> weights = op.reals("weights", std::vector<double>());
  const Expr frequencies = mode == 1 ? minimum(counts, 1) : counts;
  if (mode == 0 || weights.empty()) return frequencies;
  const Tensor factors = Tensor::of_reals(DType::f32, {std::ssize(weights)}, weights);
  return frequencies *
         require_shape(constant(op.builder(), factors), {counts.extent(1)}, "weights");
}

Expr tf_idf(Op& op) {
  ir::Builder& builder = op.builder();
  const Expr x = is_integer(op.input(0).dtype()) ? cast(op.input(0), DType::i64) : op.input(0);
  if (x.rank() != 1) require_rank(x, 2, "the input");
  const Expr values = weigh(op, count_pool(op, x.rank() == 1 ? unsqueeze(x, {0}) : x));

  const Dims indexes = op.integers("ngram_indexes");
  if (indexes.empty() || *std::min_element(indexes.begin(), indexes.end()) < 0) {
    fail(ErrorKind::invalid_model, "ngram_indexes is empty or has a negative element");
  }
  const Extent width = Extent(*std::max_element(indexes.begin(), indexes.end())) + 1;
  const Expr columns = require_shape(constant(builder, Tensor::of({std::ssize(indexes)}, indexes)),
                                     {values.extent(1)}, "ngram_indexes");
  const Expr zeros = full(builder, DType::f32, {values.extent(0), width}, 0);
  const Expr result = scatter(zeros, 1, {columns}, values, Combine::add);
  return x.rank() == 1 ? squeeze(result, {0}) : result;
}

}  // namespace

std::span<const Operator> text_operators() {
  static constexpr Operator table[] = {
      {"StringConcat", 20, string_concat},
      {"StringNormalizer", 10, string_normalizer},
      {"StringSplit", 20, string_split},
      {"TfIdfVectorizer", 9, tf_idf},
  };
  return table;
}

}  // namespace ringlet::onnx
