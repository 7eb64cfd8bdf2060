// Extents as text that does not depend on the order in which their symbols and terms were made.
//
// Terms share their arguments, so one written out as a tree may be exponentially long. A large term
// is written once, as `#0=min(...)`, and is `#0` from then on.
#pragma once

#include <string>
#include <unordered_map>

#include "ir/extent.hpp"
#include "ir/text/scanner.hpp"

namespace ringlet::ir {

// Its calls must come in the order in which their results will be read.
class ExtentWriter {
 public:
  // Names the symbols, with any range that is not that of an axis: "<n, stop in 0..1, k in 1..>".
  std::string declare(const Extents& symbols);
  std::string spell(const Extent& extent);
  std::string spell(const Extents& extents);  // In square brackets.

 private:
  struct Entry {
    std::string name;  // Of a symbol, or of a large term once it has been written.
    uint64_t order;    // Symbols come first, as declared, and then terms by a structural hash.
    int64_t size;      // Of the tree, up to a limit.
  };

  Entry& entry_of(const Term& term);
  std::string unique_name(std::string_view hint);
  uint64_t order_of(const Monomial& monomial);
  uint64_t order_of(const Extent& extent);
  std::string spell_factors(const Monomial& monomial);
  std::string spell_term(const Term& term);

  std::unordered_map<const Term*, Entry> entries_;
  std::unordered_map<std::string, int> next_suffixes_{{"none", 1}};  // For each name that is taken.
  int anonymous_count_ = 0;
  int label_count_ = 0;
};

class ExtentReader {
 public:
  explicit ExtentReader(Scanner& scanner) : scanner_(scanner) {}

  // Reads a declaration, if there is one. A name stands for the latest symbol that was given it.
  Extents declarations();
  Extent extent();
  Extents extents_until(std::string_view close);

 private:
  Range range();
  Extent monomial();
  Extent factor();
  Extent labelled();
  Extent term();

  Scanner& scanner_;
  std::unordered_map<std::string_view, Extent> symbols_;
  std::unordered_map<int64_t, Extent> labels_;
};

}  // namespace ringlet::ir
