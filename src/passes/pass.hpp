// A named rewrite of a whole function, and running a list of them.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/graph.hpp"

namespace ringlet::passes {

struct Pass {
  std::string_view name;
  std::function<void(ir::Function&)> run;
};

// Obeys the debugging switches, which can skip passes, and verify or print the IR after each.
void run_passes(ir::Function& function, std::span<const Pass> passes);

}  // namespace ringlet::passes
