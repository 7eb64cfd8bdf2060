// The IR as text. What is printed parses back to the same program.
//
//   function<n>(%0 "x": f32[n, 4], %1 "steps": i64[]) {
//     %2 = const value=f32[4]{1, 2, 3, 4}
//     to_host<steps in ..>(%1)
//     %3 = loop<trips in 0..>(%0) count=steps : f32[n, 4] do<i in 0..>(%4: f32[n, 4]) {
//       %5 = map(%4, %2) formula={tanh($0 * $1 + 0.5)} : f32[n, 4] @ Tanh "y" in body of Loop "l"
//       yield(%5)
//     } @ Loop "l"
//     yield(%3)
//   }
//
// A node is its results, its primitive, <the symbols that it binds>, (its operands), its
// attributes, its types after a colon, its regions (`then` and `else`, or `do`), and its origins
// after an @. Empty parts are left out, as are attributes that have their defaults, a `shape` that
// the type repeats, and the range of a symbol that measures an axis. A constant whose elements are
// all the same lists one. See also formula_text.hpp and extent_text.hpp.
//
// The parser takes any word as a value's name, and `//` comments. It infers types that are left
// out, where the primitive has a rule, and gives a node with no origin one that names its line.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ir/graph.hpp"

namespace ringlet::ir {

struct PrintOptions {
  bool origins = true;  // And the ONNX names of values.
  // A larger constant is printed without its elements, and such text does not parse.
  int64_t max_elements = std::numeric_limits<int64_t>::max();
};

std::string print(const Function& function, const PrintOptions& options = {});

// Throws an error that gives the line and column. The result has been verified.
std::unique_ptr<Function> parse(std::string_view text);

// A Graphviz drawing, with a cluster for each region.
std::string print_dot(const Function& function);

}  // namespace ringlet::ir
