// Switches for debugging Ringlet itself, from the environment variable RINGLET_DEBUG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ringlet {

struct DebugSwitches {
  bool verify = false;               // `verify`: check the IR after each pass.
  bool dump = false;                 // `dump`: print the IR when a pass changes it.
  std::vector<std::string> skipped;  // `skip=PASS`, any number of times.
  std::string isa;                   // `isa=NAME`: the instruction set to use.
  bool lazy_kernels = false;         // `lazy`: compile each GPU kernel only when it is launched.
  bool no_host_floats = false;  // `no_host_floats`: refuse a GPU model with floats on the host.
  int compute_units = 0;        // `units=N`: plan GPU kernels as if for a device of this size.
};

// Takes a list such as "verify,skip=fuse_maps". Throws on a word that it does not know.
DebugSwitches parse_debug_switches(std::string_view list);

// RINGLET_DEBUG, as it was at the first call.
const DebugSwitches& debug_switches();

}  // namespace ringlet
