// Finds the values that can be computed straight into their columns of a concat's result.
#pragma once

#include <unordered_map>

#include "lower/kv_caches.hpp"
#include "lower/target.hpp"

namespace ringlet::lower {

// The last axis of `whole`, from `first` on.
struct Columns {
  const ir::Value* whole;
  int64_t first;

  bool operator==(const Columns&) const = default;
};

// A concat that is among the keys copies only those operands that are not in their places. It may
// be a whole, or part of one: as an operand, or because a later concat repeats its operands.
using ColumnPlaces = std::unordered_map<const ir::Value*, Columns>;

ColumnPlaces find_column_places(const ir::Function& function, const Target& target,
                                const KvCaches& caches);

}  // namespace ringlet::lower
