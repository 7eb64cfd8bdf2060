#include "ir/text/extent_text.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ringlet::ir {
namespace {

using Kind = Term::Kind;

// A term of more factors than this gets a label: about a line of text.
constexpr int64_t largest_unlabelled = 8;
constexpr uint64_t after_symbols = uint64_t{1} << 40;

uint64_t mix(uint64_t bits) { return (bits ^ (bits >> 31)) * 0x9E3779B97F4A7C15U + 1; }

bool is_symmetric(Kind kind) {
  return kind == Kind::min || kind == Kind::max || kind == Kind::broadcast || kind == Kind::equal;
}

std::string spell_range(Range range) {
  if (range.low == axis_range.low && range.high == axis_range.high) return "";
  const Range unbounded;
  return fmt::format(" in {}..{}", range.low == unbounded.low ? "" : std::to_string(range.low),
                     range.high == unbounded.high ? "" : std::to_string(range.high));
}

void append_summand(std::string& text, int64_t coefficient, const std::string& factors) {
  const auto bits = static_cast<uint64_t>(coefficient);
  const uint64_t size = coefficient < 0 ? -bits : bits;
  if (coefficient < 0) text += text.empty() ? "-" : " - ";
  if (coefficient >= 0 && !text.empty()) text += " + ";
  if (size != 1 || factors.empty()) text += std::to_string(size) + (factors.empty() ? "" : "*");
  text += factors;
}

template <class Item, class Key>
std::vector<Item> sorted(std::vector<Item> items, const Key& key) {
  std::sort(items.begin(), items.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
  return items;
}

}  // namespace

std::string ExtentWriter::declare(const Extents& symbols) {
  std::string text;
  for (const Extent& symbol : symbols) {
    text += (text.empty() ? "<" : ", ") + spell(symbol) + spell_range(symbol.range());
  }
  return text.empty() ? text : text + ">";
}

std::string ExtentWriter::spell(const Extent& extent) {
  if (extent == Extent::varying()) return "?";
  const std::vector<Monomial> monomials(extent.monomials().begin(), extent.monomials().end());
  std::string text;
  for (const Monomial& part : sorted(monomials, [&](auto& item) { return order_of(item); })) {
    append_summand(text, part.coefficient, spell_factors(part));
  }
  if (extent.offset() != 0 || text.empty()) append_summand(text, extent.offset(), "");
  return text;
}

std::string ExtentWriter::spell(const Extents& extents) {
  std::string text;
  for (const Extent& extent : extents) text += (text.empty() ? "" : ", ") + spell(extent);
  return "[" + text + "]";
}

ExtentWriter::Entry& ExtentWriter::entry_of(const Term& term) {
  if (const auto found = entries_.find(&term); found != entries_.end()) return found->second;
  if (term.kind == Kind::symbol) {
    Entry entry{unique_name(term.name), next_suffixes_.size(), 1};
    return entries_[&term] = std::move(entry);
  }
  auto hash = static_cast<uint64_t>(term.kind);
  int64_t size = 1;
  for (const Extent& argument : term.arguments) {
    hash = (is_symmetric(term.kind) ? hash : mix(hash)) + mix(mix(order_of(argument)));
    for (const Monomial& monomial : argument.monomials()) {
      for (const auto& factor : monomial.factors) size += entry_of(*factor).size;
    }
  }
  return entries_[&term] = {"", hash | after_symbols, std::min(size, largest_unlabelled + 1)};
}

std::string ExtentWriter::unique_name(std::string_view hint) {
  std::string base(hint);
  std::ranges::replace_if(base, std::not_fn(is_word_character), '_');
  if (!base.empty() && base[0] >= '0' && base[0] <= '9') base.insert(0, "_");
  std::string name = base;
  while (name.empty() || !next_suffixes_.try_emplace(name, 1).second) {
    name = base.empty() ? fmt::format("s{}", anonymous_count_++)
                        : fmt::format("{}_{}", base, next_suffixes_[base]++);
  }
  return name;
}

uint64_t ExtentWriter::order_of(const Monomial& monomial) {
  if (monomial.factors.size() == 1) return entry_of(*monomial.factors[0]).order;
  uint64_t hash = 0;
  for (const auto& factor : monomial.factors) hash += mix(mix(entry_of(*factor).order));
  return hash | after_symbols;
}

uint64_t ExtentWriter::order_of(const Extent& extent) {
  if (const Term* term = extent.term()) return entry_of(*term).order;
  uint64_t hash = extent.offset();
  for (const Monomial& monomial : extent.monomials()) {
    hash += mix(mix(order_of(monomial)) + monomial.coefficient);
  }
  return hash | after_symbols;
}

std::string ExtentWriter::spell_factors(const Monomial& monomial) {
  std::string text;
  const auto order = [&](auto& factor) { return entry_of(*factor).order; };
  for (const auto& factor : sorted(monomial.factors, order)) {
    text += (text.empty() ? "" : "*") + spell_term(*factor);
  }
  return text;
}

std::string ExtentWriter::spell_term(const Term& term) {
  Entry& entry = entry_of(term);
  if (!entry.name.empty()) return entry.name;
  std::string label;
  if (entry.size > largest_unlabelled) {
    entry.name = fmt::format("#{}", label_count_++);
    label = entry.name + "=";
  }
  const auto order = [&](auto& item) { return std::pair(item.is_constant(), order_of(item)); };
  const std::string list =
      spell(is_symmetric(term.kind) ? sorted(term.arguments, order) : term.arguments);
  return fmt::format("{}{}({})", label, spell_enum(term.kind), list.substr(1, list.size() - 2));
}

Extents ExtentReader::declarations() {
  Extents declared;
  if (!scanner_.accept("<")) return declared;
  scanner_.list_until(">", [&] {
    const std::string_view name = scanner_.word();
    declared.push_back(Extent::symbol(range(), std::string(name)));
    symbols_[name] = declared.back();
  });
  return declared;
}

Range ExtentReader::range() {
  if (!scanner_.accept("in")) return axis_range;
  Range range;
  if (scanner_.at_number()) range.low = scanner_.integer();
  scanner_.expect("..");
  if (scanner_.at_number()) range.high = scanner_.integer();
  if (range.low > range.high) scanner_.fail("the range is empty");
  return range;
}

Extent ExtentReader::extent() {
  if (scanner_.accept("?")) return Extent::varying();
  Extent total = scanner_.accept("-") ? -monomial() : monomial();
  for (;;) {
    if (scanner_.accept("+")) {
      total = total + monomial();
    } else if (scanner_.accept("-")) {
      total = total - monomial();
    } else {
      return total;
    }
  }
}

Extents ExtentReader::extents_until(std::string_view close) {
  Extents list;
  scanner_.list_until(close, [&] { list.push_back(extent()); });
  return list;
}

Extent ExtentReader::monomial() {
  Extent total = 1;
  do {
    total = total * scanner_.nested([&] { return factor(); });
  } while (scanner_.accept("*"));
  return total;
}

Extent ExtentReader::factor() {
  if (scanner_.peek() >= '0' && scanner_.peek() <= '9') {
    int64_t bits = 0;  // Unsigned, so that the lowest int64 can be written as a negation.
    scanner_.convert(scanner_.numeral(), DType::u64, &bits);
    return bits;
  }
  if (scanner_.accept("#")) return labelled();
  if (scanner_.at_word_before('(')) return term();
  if (scanner_.accept("(")) {
    Extent inner = extent();
    scanner_.expect(")");
    return inner;
  }
  const std::string_view name = scanner_.word();
  if (!symbols_.contains(name)) scanner_.fail(fmt::format("symbol `{}` is not declared", name));
  return symbols_[name];
}

Extent ExtentReader::labelled() {
  const int64_t label = scanner_.integer();
  if (scanner_.accept("=")) return labels_[label] = term();
  if (!labels_.contains(label)) scanner_.fail(fmt::format("`#{}` is not defined", label));
  return labels_[label];
}

Extent ExtentReader::term() {
  const auto kind = static_cast<Kind>(scanner_.accept_one_of(names(Kind{})).value_or(0));
  if (kind == Kind::symbol) scanner_.fail("expected a function of extents, such as min");
  scanner_.expect("(");
  const Extents arguments = extents_until(")");
  const size_t wanted = kind == Kind::select ? 3 : 2;
  if (kind != Kind::broadcast && arguments.size() != wanted) {
    scanner_.fail(fmt::format("{} takes {} arguments", spell_enum(kind), wanted));
  }
  return make_term(kind, arguments);
}

}  // namespace ringlet::ir
