#include "passes/pipeline.hpp"

#include <algorithm>
#include <cstdio>

#include "ir/text/text.hpp"
#include "ir/verifier.hpp"
#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::passes {

Pipeline::Pipeline(ir::Function& function, Filter filter)
    : function_(function), filter_(std::move(filter)) {
  inspect_after("import");
}

bool Pipeline::is_wanted(std::string_view name) const {
  return std::ranges::count(debug_switches().skipped, name) == 0 && (!filter_ || filter_(name));
}

void Pipeline::inspect_after(std::string_view name) {
  if (debug_switches().dump) {
    std::string text = ir::print(function_, {.max_elements = 8});
    if (text != last_dump_) fmt::print(stderr, "// After {}\n{}\n", name, text);
    last_dump_ = std::move(text);
  }
  try {
    if (debug_switches().verify) ir::verify(function_);
  } catch (const Error& error) {
    fail(ErrorKind::internal, "the IR is invalid after {}: {}", name, error.what());
  }
}

}  // namespace ringlet::passes
