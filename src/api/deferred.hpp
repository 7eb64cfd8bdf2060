// Runs `deferred` nodes, by compiling their models for each kind of operands that turns up.
#pragma once

#include "api/compiler.hpp"

namespace ringlet {

Compiler::Executable defer(const ir::Node& node, const Compiler& compiler);

}  // namespace ringlet
