// The opaque terms of the extent algebra: their ranges, and the rules that simplify them.
#include <algorithm>
#include <array>
#include <numeric>

#include "ir/extent.hpp"
#include "ir/extent_algebra.hpp"

namespace ringlet::ir {
namespace {

using Kind = Term::Kind;
__extension__ using Wide = __int128;

constexpr Range unbounded;
constexpr Range zero_or_one{0, 1};

int64_t saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, unbounded.low, unbounded.high));
}

Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
bool contains(Range range, int64_t value) { return range.low <= value && value <= range.high; }

const Term* term_of_kind(const Extent& extent, Kind kind) {
  const Term* term = extent.term();
  return term != nullptr && term->kind == kind ? term : nullptr;
}

bool is_within(Range range, int64_t bound) { return -bound <= range.low && range.high <= bound; }

// A range that knows k * (a / k) to be a, less a remainder. So it finds a % k, and the padding up
// to a multiple of k, to lie in [0, k).
Range range_with_remainders(const Extent& extent) {
  // Within these, none of the arithmetic below can wrap.
  constexpr int64_t largest_value = int64_t{1} << 44;
  constexpr int64_t largest_multiple = 1 << 10;
  const Range plain = extent.range();
  if (!is_within(plain, largest_value)) return plain;
  Extent rest = extent;
  Range remainders{0, 0};
  for (const Monomial& monomial : extent.monomials()) {
    const Term& term = *monomial.factors.front();
    if (monomial.factors.size() > 1 || term.kind != Kind::floor_div) continue;
    const int64_t k = term.arguments[1].constant().value_or(0);
    if (k <= 0 || monomial.coefficient % k != 0) continue;
    const int64_t multiple = monomial.coefficient / k;
    const Range times{-multiple, -multiple};
    const Extent& dividend = term.arguments[0];
    if (!is_within(times, largest_multiple) || !is_within(dividend.range(), largest_value))
      continue;
    rest = rest - Algebra::sum({monomial}) + dividend * multiple;
    remainders = remainders + times * Range{0, k - 1};
  }
  if (remainders.low == remainders.high) return plain;
  const Range other = rest.range() + remainders;
  return {std::max(plain.low, other.low), std::min(plain.high, other.high)};
}

// The range of a - b, in which what they share cancels.
Range difference(const Extent& a, const Extent& b) {
  constexpr Range safe{unbounded.low / 2, unbounded.high / 2};
  const bool is_safe = contains(safe, a.offset()) && contains(safe, b.offset());
  if (is_safe && !a.is_constant() && !b.is_constant()) return range_with_remainders(a - b);
  const Range x = range_with_remainders(a);
  const Range y = range_with_remainders(b);
  return {saturate(Wide{x.low} - y.high), saturate(Wide{x.high} - y.low)};
}

// Whether a <= b on every run. It looks through `depth` levels of min and max.
bool is_at_most(const Extent& a, const Extent& b, int depth = 2) {
  if (a == b || difference(a, b).high <= 0) return true;
  if (depth == 0) return false;
  const auto below_b = [&](const Extent& x) { return is_at_most(x, b, depth - 1); };
  const auto above_a = [&](const Extent& x) { return is_at_most(a, x, depth - 1); };
  if (const Term* term = term_of_kind(a, Kind::min)) {
    if (std::ranges::any_of(term->arguments, below_b)) return true;
  }
  if (const Term* term = term_of_kind(a, Kind::max)) {
    if (std::ranges::all_of(term->arguments, below_b)) return true;
  }
  if (const Term* term = term_of_kind(b, Kind::max)) {
    if (std::ranges::any_of(term->arguments, above_a)) return true;
  }
  const Term* term = term_of_kind(b, Kind::min);
  return term != nullptr && std::ranges::all_of(term->arguments, above_a);
}

Extent symmetric(Kind kind, const Extent& a, const Extent& b, Range range) {
  return Algebra::opaque(kind, Algebra::precedes(a, b) ? Extents{a, b} : Extents{b, a}, range);
}

// (k*q + r) / k is q + r / k, and factors that r shares with k cancel.
Extent divide_by_constant(const Extent& a, int64_t k) {
  if (k > longest_axis) {  // Moving a multiple of so large a k into the offset could wrap.
    const Range range = a.range();
    return Algebra::opaque(Kind::floor_div, {a, k},
                           {floor_quotient(range.low, k), floor_quotient(range.high, k)});
  }
  std::vector<Monomial> whole{{floor_quotient(a.offset(), k), {}}};
  std::vector<Monomial> rest;
  int64_t shared = k;
  for (const Monomial& monomial : a.monomials()) {
    if (monomial.coefficient % k == 0) {
      whole.push_back({monomial.coefficient / k, monomial.factors});
    } else {
      rest.push_back(monomial);
      shared = std::gcd(shared, monomial.coefficient % k);
    }
  }
  Extent quotient = Algebra::sum(std::move(whole));
  if (rest.empty()) return quotient;
  for (Monomial& monomial : rest) monomial.coefficient /= shared;
  const Extent numerator = Algebra::sum(std::move(rest));
  const int64_t offset = (a.offset() % k + (a.offset() % k < 0 ? k : 0)) / shared;
  k /= shared;

  // (x / j + c) / k is (x + c*j) / (j*k), so a chain of strided convolutions stays one term.
  if (const Term* inner = term_of_kind(numerator, Kind::floor_div)) {
    const int64_t j = inner->arguments[1].constant().value_or(0);
    if (j > 0 && Wide{j} * k < longest_axis) {
      return quotient + divide_by_constant(inner->arguments[0] + offset * j, j * k);
    }
  }
  const Range range = (numerator + offset).range();
  return quotient + Algebra::opaque(Kind::floor_div, {numerator + offset, k},
                                    {floor_quotient(range.low, k), floor_quotient(range.high, k)});
}

}  // namespace

Range operator+(Range a, Range b) {
  const bool no_low = a.low == unbounded.low || b.low == unbounded.low;
  const bool no_high = a.high == unbounded.high || b.high == unbounded.high;
  return {no_low ? unbounded.low : saturate(Wide{a.low} + b.low),
          no_high ? unbounded.high : saturate(Wide{a.high} + b.high)};
}

Range operator*(Range a, Range b) {
  // The upper limit counts as 2^63, so that negating "unbounded" gives "unbounded".
  const auto top = [](Range r) { return Wide{r.high} + (r.high == unbounded.high ? 1 : 0); };
  const auto [low, high] =
      std::minmax({Wide{a.low} * b.low, a.low * top(b), top(a) * b.low, top(a) * top(b)});
  return {std::min(saturate(low), unbounded.high - 1), saturate(high)};
}

Extent floor_div(const Extent& a, const Extent& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.offset(), b.offset());
  if (a == 0 || b == 0) return 0;
  if (b.is_constant() && b.offset() > 0) return divide_by_constant(a, b.offset());
  if (!contains(b.range(), 0)) {
    if (const std::optional<Extent> quotient = exact_quotient(a, b)) return *quotient;
  }
  const bool is_natural = a.range().low >= 0 && b.range().low >= 0;
  return Algebra::opaque(Kind::floor_div, {a, b},
                         is_natural ? Range{0, a.range().high} : unbounded);
}

Extent ceil_div(const Extent& a, const Extent& b) {
  // Adding 1 last keeps INT64_MAX from wrapping.
  return b.range().low > 0 ? floor_div(a - 1, b) + 1 : -floor_div(-a, b);
}

Extent floor_mod(const Extent& a, const Extent& b) { return a - floor_div(a, b) * b; }

Extent min(const Extent& a, const Extent& b) {
  if (is_at_most(a, b)) return a;
  if (is_at_most(b, a)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return symmetric(Kind::min, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Extent max(const Extent& a, const Extent& b) {
  if (is_at_most(b, a)) return a;
  if (is_at_most(a, b)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return symmetric(Kind::max, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Extent clamp(const Extent& a, const Extent& low, const Extent& high) {
  return min(max(a, low), high);
}

Extent broadcast(const Extent& a, const Extent& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_constant()) return b;
  if (!contains(a.range(), 1)) return a;
  if (!contains(b.range(), 1)) return b;
  Extents parts;
  for (const Extent& side : {a, b}) {
    const Term* term = term_of_kind(side, Kind::broadcast);
    for (const Extent& part : term != nullptr ? term->arguments : Extents{side}) {
      if (std::ranges::find(parts, part) == parts.end()) parts.push_back(part);
    }
  }
  std::ranges::sort(parts, Algebra::precedes);
  return Algebra::opaque(Kind::broadcast, std::move(parts), hull(a.range(), b.range()));
}

Extent less(const Extent& a, const Extent& b) {
  if (is_at_most(b, a)) return 0;
  if (difference(a, b).high < 0) return 1;
  if (a == 0 && b.range().low == 0 && b.range().high == 1) return b;
  return Algebra::opaque(Kind::less, {a, b}, zero_or_one);
}

Extent less_equal(const Extent& a, const Extent& b) { return negate(less(b, a)); }

Extent equal(const Extent& a, const Extent& b) {
  if (a == b) return 1;
  if (!contains(difference(a, b), 0)) return 0;
  if (a.is_constant()) return equal(b, a);
  if (b.is_constant() && a.range().low == 0 && a.range().high == 1) return b == 1 ? a : negate(a);
  return symmetric(Kind::equal, a, b, zero_or_one);
}

Extent negate(const Extent& condition) { return 1 - condition; }
Extent both(const Extent& a, const Extent& b) { return min(a, b); }
Extent either(const Extent& a, const Extent& b) { return max(a, b); }

Extent select(const Extent& condition, const Extent& if_true, const Extent& if_false) {
  if (condition == 0 || if_true == if_false) return if_false;
  if (!contains(condition.range(), 0)) return if_true;
  if (const Term* term = negate(condition).term(); term != nullptr && condition.offset() == 1) {
    if (term->range.low == 0 && term->range.high == 1) {
      return select(negate(condition), if_false, if_true);  // NOLINT(*-suspicious-call-argument)
    }
  }
  if (const Term* term = term_of_kind(condition, Kind::equal)) {
    if (std::ranges::is_permutation(term->arguments, Extents{if_true, if_false})) return if_false;
  }
  return Algebra::opaque(Kind::select, {condition, if_true, if_false},
                         hull(if_true.range(), if_false.range()));
}

Extent make_term(Kind kind, std::span<const Extent> arguments) {
  switch (kind) {
    case Kind::floor_div: return floor_div(arguments[0], arguments[1]);
    case Kind::min: return min(arguments[0], arguments[1]);
    case Kind::max: return max(arguments[0], arguments[1]);
    case Kind::less: return less(arguments[0], arguments[1]);
    case Kind::equal: return equal(arguments[0], arguments[1]);
    case Kind::select: return select(arguments[0], arguments[1], arguments[2]);
    default: return std::accumulate(arguments.begin(), arguments.end(), Extent(1), broadcast);
  }
}

int64_t evaluate_term(Kind kind, std::span<const int64_t> arguments) {
  switch (kind) {
    case Kind::floor_div: return floor_quotient(arguments[0], arguments[1]);
    case Kind::min: return std::min(arguments[0], arguments[1]);
    case Kind::max: return std::max(arguments[0], arguments[1]);
    case Kind::less: return static_cast<int64_t>(arguments[0] < arguments[1]);
    case Kind::equal: return static_cast<int64_t>(arguments[0] == arguments[1]);
    case Kind::select: return arguments[0] != 0 ? arguments[1] : arguments[2];
    default: {
      const auto found = std::ranges::find_if(arguments, [](int64_t value) { return value != 1; });
      return found == arguments.end() ? 1 : *found;
    }
  }
}

std::span<const std::string_view> names(Kind) {
  static constexpr auto list = std::to_array<std::string_view>(
      {"symbol", "floor_div", "min", "max", "broadcast", "less", "equal", "select"});
  return list;
}

}  // namespace ringlet::ir
