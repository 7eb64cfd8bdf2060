#include "onnx/import/shape_rule.hpp"

#include <algorithm>
#include <map>

#include "ir/text/scanner.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

using ir::Extent;
using Pattern = ShapeRule::Pattern;

// Far beyond any real rule. It bounds the polynomials that one can spell.
constexpr size_t max_rule_factors = 256;

class RuleParser {
 public:
  RuleParser(std::string_view text, ir::Extents& symbols) : in_(text), symbols_(symbols) {}

  std::vector<Pattern> inputs() {
    std::vector<Pattern> patterns;
    in_.list_until("->", [&] {
      patterns.push_back(pattern());
      patterns.back().is_optional = in_.accept("?");
    });
    return patterns;
  }

  std::vector<Pattern> outputs() {
    std::vector<Pattern> patterns{pattern()};
    while (in_.accept(",")) patterns.push_back(pattern());
    if (!in_.at_end()) in_.fail("expected a comma, or the end");
    return patterns;
  }

 private:
  Pattern pattern() {
    Pattern pattern;
    const std::string_view word = in_.word();
    for (size_t number = 1; number < names(DType{}).size(); ++number) {
      if (format_as(DType(number)) == word) pattern.dtype = DType(number);
    }
    if (pattern.dtype == DType::undefined) {
      if (word[0] < 'A' || word[0] > 'Z') {
        in_.fail(
            fmt::format("`{}` is neither an element type, such as float32, nor a variable, "
                        "such as T",
                        word));
      }
      pattern.variable = word;
    }
    if (!in_.accept("[")) return pattern;
    ir::Shape& shape = pattern.shape.emplace();
    in_.list_until("]", [&] {
      if (!in_.accept("...")) return shape.push_back(in_.accept("?") ? Extent::varying() : sum());
      if (std::exchange(pattern.ellipsis, shape.size())) in_.fail("a shape has at most one `...`");
    });
    return pattern;
  }

  Extent sum() {
    for (Extent total = term();;) {
      const bool adds = in_.accept("+");
      if (!adds && !in_.accept("-")) return total;
      total = bounded(adds ? total + term() : total - term());
    }
  }

  Extent term() {
    for (Extent total = factor();;) {
      const bool multiplies = in_.accept("*");
      if (!multiplies && !in_.accept("/")) return total;
      total = bounded(multiplies ? total * factor() : floor_div(total, factor()));
    }
  }

  Extent factor() {
    if (in_.peek() >= '0' && in_.peek() <= '9') return in_.integer();
    const auto sum_until = [&](std::string_view close) {
      const Extent inner = in_.nested([&] { return sum(); });
      in_.expect(close);
      return inner;
    };
    if (in_.accept("(")) return sum_until(")");
    const std::string name(in_.word());
    if ((name == "min" || name == "max") && in_.accept("(")) {
      const Extent first = sum_until(",");
      return name == "min" ? min(first, sum_until(")")) : max(first, sum_until(")"));
    }
    for (const Extent& symbol : symbols_) {
      if (symbol.term()->name == name) return symbol;
    }
    return symbols_.emplace_back(Extent::symbol({}, name));
  }

  Extent bounded(Extent extent) const {
    if (has_more_factors(extent, max_rule_factors)) in_.fail("the extent is too large");
    return extent;
  }

  ir::Scanner in_;
  ir::Extents& symbols_;
};

// What a rule's names stand for at one node.
class RuleBindings {
 public:
  RuleBindings(const Node& node, const ir::Extents& symbols) {
    for (const Extent& symbol : symbols) {
      const Attribute* given = node.attribute(symbol.term()->name);
      if (given != nullptr && given->integers.size() == 1) extents_[symbol] = given->integers[0];
    }
  }

  // Binds the names that stand alone, and says whether the input may fit.
  bool bind(const Pattern& pattern, const ir::Type& input) {
    const DType dtype = pattern.dtype != DType::undefined
                            ? pattern.dtype
                            : dtypes_.try_emplace(pattern.variable, input.dtype).first->second;
    if (dtype != input.dtype) return false;
    if (!pattern.shape) return true;
    const int64_t spare = std::ssize(input.shape) - std::ssize(*pattern.shape);
    if (spare < 0 || (spare > 0 && !pattern.ellipsis)) return false;
    if (pattern.ellipsis) {
      const auto first = input.shape.begin() + static_cast<ptrdiff_t>(*pattern.ellipsis);
      if (!rest_) rest_.emplace(first, first + spare);
      if (std::ssize(*rest_) != spare) return false;
    }
    for (size_t i = 0; i < pattern.shape->size(); ++i) {
      const Extent& name = (*pattern.shape)[i];
      if (name == Extent::varying() || !name.is_symbol()) continue;
      extents_.try_emplace(name, input.shape[i < pattern.ellipsis.value_or(0) ? i : i + spare]);
    }
    return true;
  }

  ir::Type type_of(const Pattern& pattern) const {
    const bool is_named = pattern.dtype != DType::undefined;
    if (!is_named && !dtypes_.contains(pattern.variable)) refuse(pattern.variable);
    ir::Type type = ir::Type::tensor(is_named ? pattern.dtype : dtypes_.at(pattern.variable), {});
    if (!pattern.shape) {
      type.rank = ir::Type::Rank::unknown;
      return type;
    }
    for (const Extent& extent : *pattern.shape) type.shape.push_back(value_of(extent));
    if (pattern.ellipsis) {
      if (!rest_) refuse("...");
      type.shape.insert(type.shape.begin() + static_cast<ptrdiff_t>(*pattern.ellipsis),
                        rest_->begin(), rest_->end());
    }
    return type;
  }

 private:
  Extent value_of(const Extent& extent) const {
    if (extent.is_constant() || extent == Extent::varying()) return extent;
    if (const auto found = extents_.find(extent); found != extents_.end()) return found->second;
    for (const Extent& symbol : symbols_in(extent)) {
      if (!extents_.contains(symbol)) refuse(symbol.term()->name);
    }
    return substitute(extent, extents_);
  }

  [[noreturn]] static void refuse(std::string_view name) {
    fail(ErrorKind::run_error,
         "the shape rule has `{}`, to which no input or integer attribute gives a value", name);
  }

  std::map<std::string, DType> dtypes_;
  ir::ExtentMap<Extent> extents_;
  std::optional<ir::Shape> rest_;
};

bool may_be_equal(const Extent& a, const Extent& b) {
  return !a.is_constant() || !b.is_constant() || a == b;
}

}  // namespace

ShapeRule::ShapeRule(std::string text) : text_(std::move(text)) {
  // Python's `//` is a comment to the scanner.
  std::string plain = text_;
  for (size_t at = 0; (at = plain.find("//", at)) != std::string::npos;) plain[++at] = ' ';
  try {
    RuleParser parser(plain, symbols_);
    inputs_ = parser.inputs();
    outputs_ = parser.outputs();
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "cannot read the shape rule {}: {}", quote(text_), error.what());
  }
}

std::vector<ir::Type> ShapeRule::apply(const Node& node, std::span<const ir::Type> inputs) const {
  const auto is_given = [&](size_t i) {
    return i < inputs.size() && inputs[i].dtype != DType::undefined;
  };
  const auto require = [&](bool holds) {
    if (holds) return;
    std::string given;
    for (size_t i = 0; i < inputs.size(); ++i) {
      given += (i > 0 ? ", " : "") + (is_given(i) ? spell_in_rule(inputs[i]) : "nothing");
    }
    fail(ErrorKind::run_error, "the shape rule {} does not take ({})", quote(text_), given);
  };
  require(inputs.size() <= inputs_.size());
  RuleBindings bindings(node, symbols_);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    require(is_given(i) ? bindings.bind(inputs_[i], inputs[i]) : inputs_[i].is_optional);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_given(i) || !inputs_[i].shape) continue;
    require(std::ranges::equal(bindings.type_of(inputs_[i]).shape, inputs[i].shape, may_be_equal));
  }

  std::vector<ir::Type> outputs;
  for (const Pattern& pattern : outputs_) {
    ir::Type& type = outputs.emplace_back(bindings.type_of(pattern));
    const auto is_length = [](const Extent& extent) {
      return !extent.is_constant() || (extent.offset() >= 0 && extent.offset() <= ir::longest_axis);
    };
    if (!std::ranges::all_of(type.shape, is_length) || std::ssize(type.shape) > limits::rank) {
      fail(ErrorKind::run_error, "the shape rule {} gives {}, which no tensor can be", quote(text_),
           spell_in_rule(type));
    }
  }
  return outputs;
}

std::string spell_in_rule(const ir::Type& type) {
  if (type.rank == ir::Type::Rank::unknown) return std::string(format_as(type.dtype));
  std::string text;
  for (const Extent& extent : type.shape) {
    if (!text.empty()) text += ", ";
    text += extent.is_constant() ? std::to_string(extent.offset()) : "?";
  }
  return fmt::format("{}[{}]", type.dtype, text);
}

}  // namespace ringlet::onnx
