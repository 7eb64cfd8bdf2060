// Runs `deferred` nodes, by compiling their models for each kind of operands that turns up, or
// by calling back.
#pragma once

#include "api/compiler.hpp"

namespace ringlet {

runtime::DeferredRunner defer(const ir::Node& node, const Compiler& compiler);

}  // namespace ringlet
