#include "support/error.hpp"

#include <doctest/doctest.h>

namespace ringlet {
namespace {

TEST_CASE("an error keeps its cause and its innermost traceback apart") {
  Error error(ErrorKind::run_error, "two\nlines");
  error.locate({{"Add", "sum"}, {"If", "choose", "then_branch"}, {"Loop", "a\nb", "body", 17}});
  error.locate({{"Loop", "outer"}});
  CHECK(error.cause() == "two\nlines");
  CHECK(error.traceback().back().name == "a\nb");
  CHECK(std::string(error.what()) == R"(two
lines
  in Add "sum"
  in the then_branch of If "choose"
  in iteration 17 of Loop "a\nb")");
}

}  // namespace
}  // namespace ringlet
