// Builds IR on sequences, optionals and values of unknown rank, as expr.hpp does on arrays.
#pragma once

#include "ir/builder/expr.hpp"

namespace ringlet::ir {

// The value under another type. Extents that vary become new symbols.
Expr retype(const Expr& value, const Type& type);

// The elements of a sequence, concatenated or stacked.
Expr join(const Expr& sequence, int64_t axis, bool stack);
// For a position that is known to be in range.
Expr element_of(const Expr& sequence, const Extent& position);
Expr empty_sequence(Builder& builder, DType dtype);
Expr append(const Expr& sequence, const Expr& element);

struct Entries {
  Expr keys;
  Expr values;
};
// Of a dictionary whose values are a vector.
Entries entries_of(const Expr& dictionary);

}  // namespace ringlet::ir
