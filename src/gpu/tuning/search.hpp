// Finds the fastest of a step's variants that gives the default's results.
#pragma once

#include "gpu/tuning/choices.hpp"
#include "gpu/tuning/testbed.hpp"

namespace ringlet::gpu {

// Prepares the kernel with these picks, and defaults for the rest. Gives the choices that it asked.
std::vector<Choice> prepare_with(const Picks& picks, runtime::KernelState& kernel,
                                 const runtime::Call& call);

// Takes a kernel that is prepared with its defaults, and a testbed that expects their results. It
// says on standard error how it is getting on, under this title. Throws if the run is to stop.
Picks find_fastest(const runtime::KernelState& defaults, const runtime::Call& call,
                   Testbed& testbed, std::string_view title);

// A line on standard error.
void report_tuning(std::string_view text);

}  // namespace ringlet::gpu
