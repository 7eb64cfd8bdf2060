// Turns an optimised function into the steps that the runtime runs.
#pragma once

#include <functional>

#include "lower/target.hpp"
#include "runtime/steps.hpp"

namespace ringlet::lower {

using MakeDeferredRunner = std::function<runtime::DeferredRunner(const ir::Node& deferred)>;

// The target's passes have run on the function. The result needs the target, but not the function.
runtime::LinkedProgram compile(const ir::Function& function, const Target& target,
                               const MakeDeferredRunner& make_deferred_runner = {});

}  // namespace ringlet::lower
