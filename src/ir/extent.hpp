// Extents: integer expressions over symbols, whose values are known only when the model runs.
//
// They are the IR's host scalars. Shapes, slice offsets, conditions, trip counts and sequence
// positions are all extents. An extent is a canonical polynomial whose factors are symbols and a
// few opaque terms, so equal forms compare equal, and every extent has a known range. Arithmetic is
// total: it wraps, and division by zero gives zero.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace ringlet::ir {

// Inclusive. The limits of int64 stand for "unbounded".
struct Range {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};

// The longest axis that a symbol may measure. A run that binds a longer one fails.
constexpr int64_t longest_axis = std::numeric_limits<int32_t>::max();
constexpr Range axis_range{0, longest_axis};

struct Term;
struct Monomial;

class Extent {
 public:
  Extent(int64_t constant = 0) : constant_(constant) {}  // NOLINT(*-explicit-*)

  // A new symbol, different from every other. The name is only a hint for printing.
  static Extent symbol(Range range = axis_range, std::string name = {});
  // Stands in a sequence's type for an axis on which the elements may differ. Has no value.
  static Extent varying();

  bool is_constant() const { return !monomials_; }
  std::optional<int64_t> constant() const;
  bool is_symbol() const;
  Range range() const;

  // The value is offset() plus the sum of monomials().
  int64_t offset() const { return constant_; }
  std::span<const Monomial> monomials() const;
  const Term* term() const;  // Null unless the whole extent is one term.

  // Equal as expressions. Extents that differ may still be equal when run: see equal().
  bool operator==(const Extent& other) const;
  size_t hash() const;

 private:
  friend struct Algebra;
  int64_t constant_;
  std::shared_ptr<const std::vector<Monomial>> monomials_;
};

using Extents = std::vector<Extent>;
using Shape = Extents;

// A factor of a monomial. Terms are interned, so that equal terms have one address.
struct Term {
  enum class Kind : uint8_t { symbol, floor_div, min, max, broadcast, less, equal, select };

  Kind kind;
  Extents arguments;
  Range range;
  uint64_t serial;  // Order of creation, which orders factors.
  std::string name;
};

struct Monomial {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Term>> factors;

  bool operator==(const Monomial&) const = default;
};

Extent extent_of(std::shared_ptr<const Term> term);

Extent operator+(const Extent& a, const Extent& b);
Extent operator-(const Extent& a, const Extent& b);
Extent operator-(const Extent& a);
Extent operator*(const Extent& a, const Extent& b);
Extent floor_div(const Extent& a, const Extent& b);
Extent ceil_div(const Extent& a, const Extent& b);
Extent floor_mod(const Extent& a, const Extent& b);
Extent min(const Extent& a, const Extent& b);
Extent max(const Extent& a, const Extent& b);
Extent clamp(const Extent& a, const Extent& low, const Extent& high);
Extent broadcast(const Extent& a, const Extent& b);  // Whichever is not 1.
Extent product(std::span<const Extent> factors);
// a / b if that is a polynomial, as (6*n*m + 2*n) / (2*n) is. Says nothing about b being zero.
std::optional<Extent> exact_quotient(const Extent& a, const Extent& b);

// Conditions are extents that are 0 or 1.
Extent less(const Extent& a, const Extent& b);
Extent less_equal(const Extent& a, const Extent& b);
Extent equal(const Extent& a, const Extent& b);
Extent negate(const Extent& condition);
Extent both(const Extent& a, const Extent& b);
Extent either(const Extent& a, const Extent& b);
Extent select(const Extent& condition, const Extent& if_true, const Extent& if_false);

// The value of floor_div().
inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

// The term of this kind, simplified; and its value, given the values of its arguments.
Extent make_term(Term::Kind kind, std::span<const Extent> arguments);
int64_t evaluate_term(Term::Kind kind, std::span<const int64_t> arguments);

struct ExtentHash {
  size_t operator()(const Extent& extent) const { return extent.hash(); }
};
template <class T>
using ExtentMap = std::unordered_map<Extent, T, ExtentHash>;

// Replaces symbols and simplifies. With a constant for each symbol, this evaluates.
Extent substitute(const Extent& extent, const ExtentMap<Extent>& replacements);
// Each symbol in the extent, once.
Extents symbols_in(const Extent& extent);
// Whether it takes more factors than this to write, with each shared term written once.
bool has_more_factors(const Extent& extent, size_t limit);

Shape shape_of(std::span<const int64_t> dims);
std::optional<std::vector<int64_t>> constants(std::span<const Extent> extents);

// For example "2*n + min(m, 4) - 1". By default a symbol is spelt by its hint, or as "?".
using SymbolNamer = std::function<std::string(const Extent& symbol)>;
std::string to_string(const Extent& extent, const SymbolNamer& namer = {});
std::string to_string(std::span<const Extent> extents, const SymbolNamer& namer = {});
std::span<const std::string_view> names(Term::Kind);

}  // namespace ringlet::ir
