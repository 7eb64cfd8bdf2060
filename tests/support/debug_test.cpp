#include "support/debug.hpp"

#include <doctest/doctest.h>

#include "support/error.hpp"

namespace ringlet {
namespace {

TEST_CASE("debug switches are a list of words") {
  const DebugSwitches switches = parse_debug_switches("skip=fold,verify,,isa=avx2,skip=fuse");
  CHECK(switches.verify);
  CHECK_FALSE(switches.dump);
  CHECK(switches.skipped == std::vector<std::string>{"fold", "fuse"});
  CHECK(switches.isa == "avx2");
  CHECK(parse_debug_switches("dump").dump);
  CHECK_FALSE(parse_debug_switches("").verify);
}

TEST_CASE("an unknown debug switch is refused with the known ones") {
  CHECK_THROWS_WITH_AS(parse_debug_switches("dump,verbose"),
                       "RINGLET_DEBUG has no switch \"verbose\"; it knows verify, dump, skip=PASS, "
                       "isa=NAME, lazy, units=N and no_host_floats",
                       Error);
  CHECK_THROWS_AS(parse_debug_switches("skip="), Error);
}

}  // namespace
}  // namespace ringlet
