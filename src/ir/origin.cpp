#include "ir/origin.hpp"

#include <algorithm>

namespace ringlet::ir {

void merge_origins(Origins& origins, const Origins& more) {
  for (const auto& origin : more) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
}

Traceback traceback_of(const Origins& origins, const IterationOf& iteration_of) {
  if (origins.empty()) return {};
  const Origin* inner = origins[0].get();
  Traceback traceback{{.op_type = inner->op_type, .name = inner->name}};
  for (; inner->parent; inner = inner->parent.get()) {
    const Origin& outer = *inner->parent;
    traceback.push_back({outer.op_type, outer.name, inner->body,
                         iteration_of ? iteration_of(outer) : std::nullopt});
  }
  return traceback;
}

}  // namespace ringlet::ir
