// The IR as text. What is printed parses back to the same program.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ir/graph.hpp"

namespace ringlet::ir {

struct PrintOptions {
  bool origins = true;
  // A larger constant is printed without its elements, and such text does not parse.
  int64_t most_elements = std::numeric_limits<int64_t>::max();
};

std::string print(const Function& function, const PrintOptions& options = {});

// Throws an error that gives the line and column. The result has been verified.
std::unique_ptr<Function> parse(std::string_view text);

// A Graphviz drawing, with a cluster for each region.
std::string print_dot(const Function& function);

}  // namespace ringlet::ir
