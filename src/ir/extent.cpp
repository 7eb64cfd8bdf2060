// The polynomial half of the extent algebra. The opaque terms are in extent_terms.cpp.
#include "ir/extent.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_set>

#include "ir/extent_algebra.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::ir {
namespace {

// A product with more factors in all than this is left unexpanded, so that no extent grows
// exponentially. The largest in a real model is a sum of 90 symbols times a constant.
constexpr size_t max_factors = 1024;
// A longer sum becomes one term, so that a running total costs the same at each step.
constexpr size_t max_monomials = 128;

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

size_t hash_step(size_t seed, uint64_t value) {
  return (seed ^ value) * 0x9E3779B97F4A7C15U + (seed >> 29);
}

uint64_t next_serial() {
  static std::atomic<uint64_t> serial;
  return ++serial;
}

bool is_older(const std::shared_ptr<const Term>& a, const std::shared_ptr<const Term>& b) {
  return a->serial < b->serial;
}

bool has_older_factors(const Monomial& a, const Monomial& b) {
  return std::ranges::lexicographical_compare(a.factors, b.factors, is_older);
}

// The monomials, with the offset as one that has no factors.
std::vector<Monomial> all_monomials(const Extent& extent) {
  std::vector<Monomial> list(extent.monomials().begin(), extent.monomials().end());
  if (extent.offset() != 0) list.push_back({extent.offset(), {}});
  return list;
}

size_t factor_count(const Extent& extent) {
  size_t count = 0;
  for (const Monomial& monomial : extent.monomials()) count += monomial.factors.size();
  return count;
}

// The broadcast of a single extent is that extent, and nothing looks inside it.
Extent sealed(const Extent& extent) {
  return Algebra::opaque(Term::Kind::broadcast, {extent}, extent.range());
}

Monomial multiply(const Monomial& a, const Monomial& b) {
  Monomial result{wrapping_mul(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors), is_older);
  return result;
}

std::optional<Monomial> divide(const Monomial& a, const Monomial& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return {};
  if (!std::ranges::includes(a.factors, b.factors, is_older)) return {};
  Monomial result{floor_quotient(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(result.factors), is_older);
  return result;
}

// Every term but a symbol is one of these. Walks over terms recurse, so their depth is limited.
struct NestedTerm : Term {
  int depth;
};

int depth_above(const Extents& arguments) {
  int depth = 0;
  for (const Extent& argument : arguments) {
    for (const Monomial& monomial : argument.monomials()) {
      for (const auto& factor : monomial.factors) {
        if (factor->kind == Term::Kind::symbol) continue;
        depth = std::max(depth, static_cast<const NestedTerm&>(*factor).depth);
      }
    }
  }
  if (depth < limits::on_this_stack(limits::extent_depth)) return depth + 1;
  fail(ErrorKind::unsupported, "a size is computed by more than {} operations within each other",
       limits::on_this_stack(limits::extent_depth));
}

// The terms that exist, so that each is made once. A term leaves when its last owner does.
class TermTable {
 public:
  static TermTable& instance() {
    static auto* const table = new TermTable;  // Outlives every static extent.
    return *table;
  }

  std::shared_ptr<const Term> intern(Term::Kind kind, Extents arguments, Range range) {
    const int depth = depth_above(arguments);
    auto hash = static_cast<size_t>(kind);
    for (const Extent& argument : arguments) hash = hash_step(hash, argument.hash());
    const std::scoped_lock lock(mutex_);
    for (auto [it, end] = terms_.equal_range(hash); it != end; ++it) {
      const auto& [term, owner] = it->second;
      if (term->kind != kind || term->arguments != arguments) continue;
      if (auto alive = owner.lock()) return alive;
    }
    std::shared_ptr<const Term> term(
        new NestedTerm{{kind, std::move(arguments), range, next_serial(), {}}, depth},
        [this, hash](const NestedTerm* dead) { remove(hash, dead); });
    terms_.emplace(hash, Entry{term.get(), term});
    return term;
  }

 private:
  struct Entry {
    const Term* term;
    std::weak_ptr<const Term> owner;
  };

  void remove(size_t hash, const NestedTerm* dead) {
    // Its arguments may come here too, unlocked.
    const std::unique_ptr<const NestedTerm> doomed(dead);
    const std::scoped_lock lock(mutex_);
    auto it = terms_.equal_range(hash).first;
    while (it->second.term != dead) ++it;
    terms_.erase(it);
  }

  ForkSafeMutex mutex_;
  std::unordered_multimap<size_t, Entry> terms_;
};

class Substitution {
 public:
  explicit Substitution(const ExtentMap<Extent>& replacements) : replacements_(replacements) {}

  Extent of(const Extent& extent) {
    Extent total = extent.offset();
    for (const Monomial& monomial : extent.monomials()) {
      Extent part = monomial.coefficient;
      for (const auto& factor : monomial.factors) part = part * of(factor);
      total = total + part;
    }
    return total;
  }

 private:
  Extent of(const std::shared_ptr<const Term>& term) {
    if (term->kind == Term::Kind::symbol) {
      const Extent symbol = extent_of(term);
      const auto found = replacements_.find(symbol);
      return found == replacements_.end() ? symbol : found->second;
    }
    if (const auto found = done_.find(term.get()); found != done_.end()) return found->second;
    Extents arguments;
    for (const Extent& argument : term->arguments) arguments.push_back(of(argument));
    return done_[term.get()] =
               arguments == term->arguments ? extent_of(term) : make_term(term->kind, arguments);
  }

  const ExtentMap<Extent>& replacements_;
  std::unordered_map<const Term*, Extent> done_;
};

void collect_symbols(const Extent& extent, std::unordered_set<const Term*>& seen, Extents& found) {
  for (const Monomial& monomial : extent.monomials()) {
    for (const auto& term : monomial.factors) {
      if (!seen.insert(term.get()).second) continue;
      if (term->kind == Term::Kind::symbol) found.push_back(extent_of(term));
      for (const Extent& argument : term->arguments) collect_symbols(argument, seen, found);
    }
  }
}

// Terms share their arguments, so that in full an extent's text may be exponentially long.
class ExtentSpeller {
 public:
  explicit ExtentSpeller(const SymbolNamer& namer) : namer_(namer) {}

  std::string spell(const Extent& extent) {
    std::string text;
    for (const Monomial& monomial : all_monomials(extent)) {
      std::string part = std::to_string(monomial.coefficient);
      if (part[0] == '-') {
        text += text.empty() ? "-" : " - ";
        part.erase(0, 1);
      } else if (!text.empty()) {
        text += " + ";
      }
      if (part == "1" && !monomial.factors.empty()) part.clear();
      for (const auto& factor : monomial.factors) part += (part.empty() ? "" : "*") + spell(factor);
      text += part;
    }
    return text.empty() ? "0" : text;
  }

  std::string spell(std::span<const Extent> extents) {
    std::string text;
    for (const Extent& extent : extents) text += (text.empty() ? "" : ", ") + spell(extent);
    return text;
  }

 private:
  std::string spell(const std::shared_ptr<const Term>& term) {
    if (term->kind == Term::Kind::symbol) {
      if (namer_ && extent_of(term) != Extent::varying()) return namer_(extent_of(term));
      return term->name.empty() ? "?" : term->name;
    }
    const std::string name(names(term->kind)[static_cast<size_t>(term->kind)]);
    return name + "(" + (terms_left_-- > 0 ? spell(term->arguments) : "...") + ")";
  }

  const SymbolNamer& namer_;
  int terms_left_ = 1000;
};

}  // namespace

Extent Algebra::sum(std::vector<Monomial> monomials) {
  std::ranges::sort(monomials, has_older_factors);
  Extent result;
  std::vector<Monomial> merged;
  for (Monomial& monomial : monomials) {
    if (monomial.factors.empty()) {
      result.constant_ = wrapping_add(result.constant_, monomial.coefficient);
    } else if (!merged.empty() && merged.back().factors == monomial.factors) {
      merged.back().coefficient = wrapping_add(merged.back().coefficient, monomial.coefficient);
    } else {
      merged.push_back(std::move(monomial));
    }
  }
  std::erase_if(merged, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  if (!merged.empty()) {
    result.monomials_ = std::make_shared<const std::vector<Monomial>>(std::move(merged));
  }
  return result;
}

Extent Algebra::shifted(Extent extent, int64_t amount) {
  extent.constant_ = wrapping_add(extent.constant_, amount);
  return extent;
}

Extent Algebra::opaque(Term::Kind kind, Extents arguments, Range range) {
  if (range.low == range.high) return range.low;
  return extent_of(TermTable::instance().intern(kind, std::move(arguments), range));
}

bool Algebra::precedes(const Extent& a, const Extent& b) {
  const auto before = [](const Monomial& x, const Monomial& y) {
    return x.factors != y.factors ? has_older_factors(x, y) : x.coefficient < y.coefficient;
  };
  if (a.is_constant() != b.is_constant()) return b.is_constant();
  if (std::ranges::equal(a.monomials(), b.monomials())) return a.offset() < b.offset();
  return std::ranges::lexicographical_compare(a.monomials(), b.monomials(), before);
}

Extent Extent::symbol(Range range, std::string name) {
  return extent_of(std::make_shared<const Term>(
      Term{Term::Kind::symbol, {}, range, next_serial(), std::move(name)}));
}

Extent Extent::varying() {
  static const Extent& marker = *new Extent(symbol());
  return marker;
}

std::optional<int64_t> Extent::constant() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

bool Extent::is_symbol() const { return term() != nullptr && term()->kind == Term::Kind::symbol; }

std::span<const Monomial> Extent::monomials() const {
  return monomials_ ? std::span<const Monomial>(*monomials_) : std::span<const Monomial>();
}

const Term* Extent::term() const {
  if (constant_ != 0 || monomials().size() != 1) return nullptr;
  const Monomial& only = monomials().front();
  return only.coefficient == 1 && only.factors.size() == 1 ? only.factors.front().get() : nullptr;
}

Range Extent::range() const {
  Range total{constant_, constant_};
  for (const Monomial& monomial : monomials()) {
    Range part{monomial.coefficient, monomial.coefficient};
    for (const auto& factor : monomial.factors) part = part * factor->range;
    total = total + part;
  }
  return total;
}

bool Extent::operator==(const Extent& other) const {
  return constant_ == other.constant_ &&
         (monomials_ == other.monomials_ || std::ranges::equal(monomials(), other.monomials()));
}

size_t Extent::hash() const {
  size_t hash = hash_step(0, constant_);
  for (const Monomial& monomial : monomials()) {
    hash = hash_step(hash, monomial.coefficient);
    for (const auto& factor : monomial.factors) hash = hash_step(hash, factor->serial);
  }
  return hash;
}

Extent extent_of(std::shared_ptr<const Term> term) {
  std::vector<Monomial> monomials(1, {1, {}});
  monomials[0].factors.push_back(std::move(term));
  return Algebra::sum(std::move(monomials));
}

Extent operator+(const Extent& a, const Extent& b) {
  if (b.is_constant()) return Algebra::shifted(a, b.offset());
  if (a.is_constant()) return Algebra::shifted(b, a.offset());
  std::vector<Monomial> monomials = all_monomials(a);
  monomials.insert(monomials.end(), b.monomials().begin(), b.monomials().end());
  Extent total = Algebra::shifted(Algebra::sum(std::move(monomials)), b.offset());
  return total.monomials().size() > max_monomials ? sealed(total) : total;
}

Extent operator-(const Extent& a) { return a * -1; }
Extent operator-(const Extent& a, const Extent& b) { return a == b ? 0 : a + -b; }

Extent operator*(const Extent& a, const Extent& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_mul(a.offset(), b.offset());
  if (a == 1) return b;
  if (b == 1) return a;
  const size_t expanded =
      factor_count(a) * (b.monomials().size() + 1) + factor_count(b) * (a.monomials().size() + 1);
  if (expanded > max_factors && !a.is_constant() && !b.is_constant()) return sealed(a) * sealed(b);
  const std::vector<Monomial> right = all_monomials(b);
  std::vector<Monomial> monomials;
  for (const Monomial& x : all_monomials(a)) {
    for (const Monomial& y : right) monomials.push_back(multiply(x, y));
  }
  return Algebra::sum(std::move(monomials));
}

Extent product(std::span<const Extent> factors) {
  Extent result = 1;
  for (const Extent& factor : factors) result = result * factor;
  return result;
}

// Long division. With monomials ordered by degree and then by age, each step cancels the
// remainder's leading monomial and adds only smaller ones.
std::optional<Extent> exact_quotient(const Extent& a, const Extent& b) {
  if (b == 0) return {};
  const auto leading = [](const Extent& extent) {
    return std::ranges::max(all_monomials(extent), [](const Monomial& x, const Monomial& y) {
      const size_t degree = x.factors.size();
      return degree != y.factors.size() ? degree < y.factors.size() : has_older_factors(y, x);
    });
  };
  const Monomial divisor = leading(b);
  Extent quotient;
  Extent remainder = a;
  for (size_t steps = 0; remainder != 0; ++steps) {
    const std::optional<Monomial> next = divide(leading(remainder), divisor);
    if (!next || steps == max_factors) return {};
    const Extent part = Algebra::sum({*next});
    quotient = quotient + part;
    remainder = remainder - part * b;
  }
  return quotient;
}

Extent substitute(const Extent& extent, const ExtentMap<Extent>& replacements) {
  if (extent.is_constant() || replacements.empty()) return extent;
  if (!extent.is_symbol()) return Substitution(replacements).of(extent);
  const auto found = replacements.find(extent);
  return found == replacements.end() ? extent : found->second;
}

Extents symbols_in(const Extent& extent) {
  if (extent.is_constant()) return {};
  if (extent.is_symbol()) return {extent};
  std::unordered_set<const Term*> seen;
  Extents found;
  collect_symbols(extent, seen, found);
  return found;
}

bool has_more_factors(const Extent& extent, size_t limit) {
  if (extent.is_constant() || extent.is_symbol()) return false;
  std::unordered_set<const Term*> seen;
  std::vector<const Extent*> pending{&extent};
  size_t count = 0;
  while (!pending.empty() && count <= limit) {
    const Extent& next = *pending.back();
    pending.pop_back();
    count += factor_count(next);
    for (const Monomial& monomial : next.monomials()) {
      for (const auto& term : monomial.factors) {
        if (term->arguments.empty() || !seen.insert(term.get()).second) continue;
        for (const Extent& argument : term->arguments) pending.push_back(&argument);
      }
    }
  }
  return count > limit;
}

Shape shape_of(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

std::optional<std::vector<int64_t>> constants(std::span<const Extent> extents) {
  std::vector<int64_t> values;
  for (const Extent& extent : extents) {
    if (!extent.is_constant()) return {};
    values.push_back(extent.offset());
  }
  return values;
}

std::string to_string(const Extent& extent, const SymbolNamer& namer) {
  return ExtentSpeller(namer).spell(extent);
}

std::string to_string(std::span<const Extent> extents, const SymbolNamer& namer) {
  return "[" + ExtentSpeller(namer).spell(extents) + "]";
}

}  // namespace ringlet::ir
