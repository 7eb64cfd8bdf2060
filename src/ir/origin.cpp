#include "ir/origin.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ringlet::ir {

void merge_origins(Origins& origins, const Origins& more) {
  for (const auto& origin : more) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
}

std::string describe_place(const Origin& origin, const IterationOf& iteration_of) {
  const auto bare = [](const std::string& text) {
    const std::string quoted = quote(text);
    return quoted.substr(1, quoted.size() - 2);
  };
  const auto title = [&](const Origin& node) {
    return bare(node.op_type) + " " + quote(node.name);
  };
  std::string text = "\n  in " + title(origin);
  for (const Origin* inner = &origin; inner->parent; inner = inner->parent.get()) {
    const Origin& outer = *inner->parent;
    const std::optional<int64_t> iteration = iteration_of ? iteration_of(outer) : std::nullopt;
    text += iteration ? fmt::format("\n  in iteration {} of {}", *iteration, title(outer))
                      : fmt::format("\n  in the {} of {}", bare(inner->body), title(outer));
  }
  return text;
}

}  // namespace ringlet::ir
