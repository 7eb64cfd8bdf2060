#include "ir/builder/boundary.hpp"

#include <algorithm>

#include "ir/builder/containers.hpp"

namespace ringlet::ir {

Boundary::Boundary(const Node& node) {
  for (const auto& region : node.regions()) {
    within_.insert(region->binds.begin(), region->binds.end());
    for (const Node& inner : *region) within_.insert(inner.binds.begin(), inner.binds.end());
  }
}

Type Boundary::outside(Type type) const {
  const auto is_within = [&](const Extent& symbol) { return within_.contains(symbol); };
  for (Extent& extent : type.shape) {
    if (std::ranges::any_of(symbols_in(extent), is_within)) extent = Extent::varying();
  }
  return type;
}

Value* widen(const Expr& value, const Type& type) {
  const Type& own = value.type();
  const bool is_alike =
      own.kind == type.kind && own.rank == type.rank && own.is_optional == type.is_optional;
  return is_alike ? value.value() : retype(value, type).value();
}

void require_avoided(Builder& builder, const Extent& avoided, const Failure& failure) {
  if (builder.decide(avoided) == false) throw failure;
  Origins saved = std::exchange(builder.origins, failure.origins);
  builder.require(avoided, failure.message);
  builder.origins = std::move(saved);
}

}  // namespace ringlet::ir
