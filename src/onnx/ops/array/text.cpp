// Operators on strings and tokens.
#include <algorithm>

#include "onnx/ops/array/array.hpp"
#include "onnx/ops/operands.hpp"
#include "onnx/ops/tables.hpp"
#include "reference/reference.hpp"
#include "support/regex.hpp"

namespace ringlet::onnx {
namespace {

using ir::StringFunction;
using ir::TokenRule;

Expr string_input(const Op& op, size_t index) {
  const Expr x = op.input(index);
  if (x.dtype() != DType::string) {
    fail(ErrorKind::invalid_model, "input {} must hold strings, not {}", index, x.dtype());
  }
  return x;
}

void require_regex(std::string_view pattern) { [[maybe_unused]] const Regex compiled(pattern); }

Expr string_concat(Op& op) {
  const Expr a = string_input(op, 0), b = string_input(op, 1);
  const Shape shape = broadcast_shapes(op.builder(), a.shape(), b.shape());
  return make(ir::Strings{StringFunction::join}, {broadcast_to(a, shape), broadcast_to(b, shape)});
}

Expr regex_full_match(Op& op) {
  const std::string pattern = op.string("pattern", "");
  require_regex(pattern);
  return make(ir::Strings{StringFunction::match, pattern}, {string_input(op, 0)});
}

Expr string_normalizer(Op& op) {
  const std::string locale = op.string("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    fail(ErrorKind::unsupported, "the case rules of locale {} are not supported", quote(locale));
  }
  const bool ascii_only = locale == "C" || locale == "POSIX";
  const ir::Strings lower{StringFunction::lower, "", ascii_only};
  const ir::Strings upper{StringFunction::upper, "", ascii_only};
  const Expr x = string_input(op, 0);
  if (x.rank() != 2) require_rank(x, 1, "the input");
  const Expr given = x.rank() == 2 ? squeeze(x, {0}) : x;
  const size_t action = op.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  Expr words = action == 0 ? given : make(action == 1 ? lower : upper, {given});

  const bool is_case_sensitive = op.flag("is_case_sensitive");
  if (const Tensor stopwords = string_list(op, "stopwords"); stopwords.size() > 0) {
    const Expr positions =
        is_case_sensitive
            ? look_up(given, stopwords)
            : look_up(make(lower, {given}), reference::compute(lower, {&stopwords, 1})[0]);
    words = gather(words, 0, {true_positions(positions < 0)});
  }
  // Where no word is left, one empty string stands in.
  words = pad(words, {0}, {equal(words.extent(0), 0)});
  return x.rank() == 2 ? unsqueeze(words, {0}) : words;
}

// Tokens ----------------------------------------------------------------------------------------

// Gives the tokens and their counts.
Exprs tokenise(const Expr& texts, const ir::Tokenise& how) {
  const Extent most = Extent::symbol(ir::axis_range, "tokens");
  const ir::Node& node = texts.builder().insert(how, {texts.value()}, {most});
  return {{texts.builder(), node.result(0)}, {texts.builder(), node.result(1)}};
}

Exprs string_split(Op& op) {
  const std::string delimiter = op.string("delimiter", "");
  const TokenRule rule = delimiter.empty() ? TokenRule::spaces : TokenRule::delimiter;
  return tokenise(string_input(op, 0), {rule, {delimiter}, op.integer("maxsplit", -1)});
}

// Puts ASCII's start and end of text around each text's tokens, unless no text has any.
Expr with_marks(const Expr& tokens, const Expr& counts, const std::string& padding) {
  const auto word = [&](const std::string& text) {
    return constant(tokens.builder(), Tensor::of_strings({}, {text}));
  };
  Extents margins(tokens.rank(), 0);
  margins.back() = less(0, tokens.extent(-1));
  const Expr padded = pad(tokens, margins, margins, word(padding));
  const Expr place = iota(tokens.builder(), padded.extent(-1));
  const Expr is_end = equal(place, unsqueeze(counts, {-1}) + 1);
  return select(equal(place, 0), word("\x02"), select(is_end, word("\x03"), padded));
}

Expr tokenizer(Op& op) {
  ir::Tokenise how{.shortest = op.integer("mincharnum"), .padding = op.string("pad_value")};
  const bool has_separators = op.has("separators");
  if (has_separators) op.ignore("tokenexp");
  how.rule = has_separators ? TokenRule::separators : TokenRule::matches;
  how.patterns = has_separators ? op.strings("separators") : std::vector{op.string("tokenexp")};
  if (how.patterns.size() == 1 && how.patterns[0] == (has_separators ? "" : ".")) {
    how.rule = TokenRule::characters;
  }
  if (how.shortest < 1 || (how.rule == TokenRule::characters && how.shortest > 1)) {
    fail(ErrorKind::invalid_model, "no token can have mincharnum = {}", how.shortest);
  }
  std::ranges::for_each(how.patterns, require_regex);
  const Exprs found = tokenise(string_input(op, 0), how);
  return op.flag("mark") ? with_marks(found[0], found[1], how.padding) : found[0];
}

// TfIdfVectorizer -------------------------------------------------------------------------------
//
// A word is known by its first position in the pool. The first m words of an n-gram are known by
// the position of the first n-gram that starts so, which is looked up from the first m - 1 and the
// next word. So the work on a token does not depend on the size of the pool.

class GramCounter {
 public:
  GramCounter(const Op& op, const Expr& tokens)
      : builder_(op.builder()),
        columns_(op.integers("ngram_indexes")),
        weights_(op.reals("weights", std::vector<double>())),
        mode_(static_cast<Mode>(op.choice("mode", {"TF", "IDF", "TFIDF"}))) {
    if (columns_.empty() || std::ranges::min(columns_) < 0 ||
        std::ranges::max(columns_) >= ir::longest_axis) {
      fail(ErrorKind::invalid_model, "ngram_indexes is empty or has an element out of range");
    }
    if (mode_ == Mode::tf || weights_.empty()) weights_.assign(columns_.size(), 1);
    if (weights_.size() != columns_.size()) {
      fail(ErrorKind::invalid_model, "there are {} weights for {} n-grams", weights_.size(),
           columns_.size());
    }
    width_ = std::ranges::max(columns_) + 1;
    const Tensor pool = strings_or_integers(op, "pool_strings", "pool_int64s");
    pool_ = look_up(pool, pool);
    words_ = look_up(tokens, pool);
    totals_ = full(builder_, DType::f32, {words_.extent(0) * width_}, 0);
  }

  int64_t pool_size() const { return std::ssize(pool_); }

  // The `count` n-grams that lie at `start` in the pool, with `first` others before them.
  struct Grams {
    int64_t n;
    int64_t start;
    int64_t count;
    int64_t first;
  };

  void count(const Grams& grams, int64_t max_skips) {
    if (grams.first + grams.count > std::ssize(columns_)) {
      fail(ErrorKind::invalid_model, "ngram_indexes has too few elements for the pool");
    }
    const Index index = index_of(grams);
    if (grams.n == 1 || max_skips == 0) {
      totals_ = add_occurrences(totals_, index, 1);
      return;
    }
    const auto add_stride = [&](const Extent& skips, const Exprs& totals) {
      return Exprs{add_occurrences(totals[0], index, skips + 1)};
    };
    totals_ = repeat(builder_, min(max_skips, words_.extent(1)) + 1, {totals_}, add_stride)[0];
  }

  Expr result() const {
    const Expr totals = reshape(totals_, {words_.extent(0), width_});
    if (mode_ != Mode::idf) return totals;
    const Tensor weights = Tensor::zeros(DType::f32, {width_});
    for (size_t i = 0; i < columns_.size(); ++i) {
      weights.as<float>()[columns_[i]] = static_cast<float>(weights_[i]);
    }
    return minimum(totals, 1) * constant(builder_, weights);
  }

 private:
  enum class Mode : uint8_t { tf, idf, tf_idf };

  struct Index {
    std::vector<Tensor> prefixes;  // The keys of the first two words, the first three, and so on.
    // By what a whole n-gram is known by. The last of each is for any other.
    Expr columns;
    Expr increments;
  };

  // A part that is -1 gives a key that no prefix has.
  auto key_of(const auto& prefix, const auto& word) const {
    return (prefix + 1) * (pool_size() + 1) + (word + 1);
  }

  Index index_of(const Grams& grams) const {
    Index index;
    Dims known(grams.count);
    for (int64_t m = 0; m < grams.n; ++m) {
      for (int64_t i = 0; i < grams.count; ++i) {
        const int64_t word = pool_[grams.start + i * grams.n + m];
        known[i] = m == 0 ? word : key_of(known[i], word);
      }
      if (m == 0) continue;
      const Tensor& keys = index.prefixes.emplace_back(Tensor::of({grams.count}, known));
      known = look_up(keys, keys);
    }
    const int64_t size = std::ranges::max(known) + 1;
    // A first word may be any of the pool's.
    Dims columns((grams.n == 1 ? pool_size() : size) + 1);
    std::vector<float> increments(columns.size());
    std::vector<bool> is_taken(columns.size());
    for (int64_t i = 0; i < grams.count; ++i) {
      if (is_taken[known[i]]) {
        fail(ErrorKind::invalid_model, "n-gram {} of the pool repeats another", grams.first + i);
      }
      is_taken[known[i]] = true;
      columns[known[i]] = columns_[grams.first + i];
      increments[known[i]] = mode_ == Mode::idf ? 1 : static_cast<float>(weights_[grams.first + i]);
    }
    index.columns = constant(builder_, Tensor::of({std::ssize(columns)}, columns));
    index.increments = constant(builder_, Tensor::of({std::ssize(columns)}, increments));
    return index;
  }

  Expr add_occurrences(const Expr& totals, const Index& index, const Extent& stride) const {
    const Extent& length = words_.extent(1);
    const Extent places = max(length - stride * std::ssize(index.prefixes), 0);
    Expr known = slice(words_, 1, 0, places);
    for (int64_t m = 1; m <= std::ssize(index.prefixes); ++m) {
      const Expr next = slice(words_, 1, min(stride * m, length), places);
      known = look_up(key_of(known, next), index.prefixes[m - 1]);
    }
    const Expr row_starts = iota(builder_, words_.extent(0), 0, 2) * width_;
    return scatter(totals, 0, {row_starts + gather(index.columns, 0, {known})},
                   gather(index.increments, 0, {known}), Combine::add);
  }

  ir::Builder& builder_;
  Dims columns_;
  std::vector<double> weights_;
  Mode mode_;
  int64_t width_ = 0;
  Dims pool_;
  Expr words_;   // [rows, tokens]
  Expr totals_;  // The result, flattened.
};

Expr tf_idf(Op& op) {
  const Expr x = op.input(0);
  if (x.rank() > 1) require_rank(x, 2, "the input");
  GramCounter counter(op, x.rank() == 2 ? x : reshape(x, {1, x.size()}));
  const int64_t shortest = op.integer("min_gram_length");
  const int64_t longest = op.integer("max_gram_length");
  const int64_t max_skips = op.integer("max_skip_count");
  Dims starts = op.integers("ngram_counts");
  starts.push_back(counter.pool_size());
  if (starts.front() < 0 || !std::ranges::is_sorted(starts) || max_skips < 0) {
    fail(ErrorKind::invalid_model, "ngram_counts or max_skip_count is out of range");
  }
  for (int64_t n = 1, first = 0; n < std::ssize(starts); ++n) {
    const int64_t size = starts[n] - starts[n - 1];
    if (size % n != 0)
      fail(ErrorKind::invalid_model, "{} words do not make whole {}-grams", size, n);
    if (size > 0 && shortest <= n && n <= longest) {
      counter.count({n, starts[n - 1], size / n, first}, max_skips);
    }
    first += size / n;
  }
  return x.rank() == 2 ? counter.result() : squeeze(counter.result(), {0});
}

}  // namespace

std::span<const Operator> text_operators() {
  static constexpr Operator table[] = {
      {"RegexFullMatch", 20, regex_full_match},
      {"StringConcat", 20, string_concat},
      {"StringNormalizer", 10, string_normalizer},
      {"StringSplit", 20, string_split},
      {"TfIdfVectorizer", 9, tf_idf},
      {"Tokenizer", 1, tokenizer, "com.microsoft"},
  };
  return table;
}

}  // namespace ringlet::onnx
