// Runs a list of passes, under the debugging switches.
#include "passes/pass.hpp"

#include <algorithm>
#include <cstdio>

#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "support/debug.hpp"
#include "support/error.hpp"

namespace ringlet::passes {
namespace {

void dump_if_changed(const ir::Function& function, std::string_view title, std::string& last) {
  std::string text = ir::print(function, {.most_elements = 8});
  if (text == last) return;
  fmt::print(stderr, "// After {}\n{}\n", title, text);
  last = std::move(text);
}

void verify_after(const ir::Function& function, std::string_view title) {
  try {
    ir::verify(function);
  } catch (const Error& error) {
    fail(ErrorKind::internal, "the IR is invalid after {}: {}", title, error.what());
  }
}

}  // namespace

void run_passes(ir::Function& function, std::span<const Pass> passes) {
  const DebugSwitches& switches = debug_switches();
  std::string last_dump;
  const auto inspect = [&](std::string_view title) {
    if (switches.dump) dump_if_changed(function, title, last_dump);
    if (switches.verify) verify_after(function, title);
  };

  inspect("import");
  for (const Pass& pass : passes) {
    if (std::ranges::count(switches.skipped, pass.name) > 0) continue;
    pass.run(function);
    inspect(pass.name);
  }
}

}  // namespace ringlet::passes
