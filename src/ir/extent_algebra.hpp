// What the two halves of the extent algebra share. Nothing else includes this.
#pragma once

#include "ir/extent.hpp"

namespace ringlet::ir {

struct Algebra {
  static Extent sum(std::vector<Monomial> monomials);
  static Extent shifted(Extent extent, int64_t amount);
  // A term just as given.
  static Extent opaque(Term::Kind kind, Extents arguments, Range range);
  // The order in which a symmetric term lists its arguments. Constants come last.
  static bool precedes(const Extent& a, const Extent& b);
};

// Interval arithmetic. It takes a bound that overflows for "unbounded", which is to assume that no
// extent wraps. Allocation checks that for sizes, and contents.cpp for a model's own arithmetic.
Range operator+(Range a, Range b);
Range operator*(Range a, Range b);

}  // namespace ringlet::ir
