#include "support/debug.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "support/error.hpp"

namespace ringlet {
namespace {

void set_switch(DebugSwitches& switches, std::string_view word) {
  const std::string_view value = word.substr(word.find('=') + 1);
  int count = 0;
  std::from_chars(value.data(), value.data() + value.size(), count);
  if (word == "verify") {
    switches.verify = true;
  } else if (word == "dump") {
    switches.dump = true;
  } else if (word.starts_with("skip=") && !value.empty()) {
    switches.skipped.emplace_back(value);
  } else if (word.starts_with("isa=") && !value.empty()) {
    switches.isa = value;
  } else if (word == "no_host_floats") {
    switches.no_host_floats = true;
  } else if (word == "lazy") {
    switches.lazy_kernels = true;
  } else if (word.starts_with("units=") && count > 0) {
    switches.compute_units = count;
  } else {
    fail(ErrorKind::invalid_input,
         "RINGLET_DEBUG has no switch {}; it knows verify, dump, skip=PASS, isa=NAME, lazy, "
         "units=N and no_host_floats",
         quote(word));
  }
}

}  // namespace

DebugSwitches parse_debug_switches(std::string_view list) {
  DebugSwitches switches;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    if (end > start) set_switch(switches, list.substr(start, end - start));
    start = end + 1;
  }
  return switches;
}

const DebugSwitches& debug_switches() {
  // Never destroyed: a daemon thread may be running a model while the process exits.
  static const DebugSwitches& switches = *[] {
    const char* list = std::getenv("RINGLET_DEBUG");
    return new DebugSwitches(parse_debug_switches(list != nullptr ? list : ""));
  }();
  return switches;
}

}  // namespace ringlet
