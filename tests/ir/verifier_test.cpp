#include "ir/verifier.hpp"

#include <doctest/doctest.h>

#include "ir/text/text.hpp"
#include "testing/errors.hpp"

namespace ringlet::ir {
namespace {

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

std::string complaint(const Function& function) {
  return first_line(testing::error_of([&] { verify(function); }));
}

std::string complaint(const std::string& body) {
  const std::string text = "function<n>(%x: f32[n, 2], %k: i64[]) {" + body + "}";
  return first_line(testing::error_of([&] { parse(text); }));
}

TEST_CASE("a result has the type that its rule gives") {
  CHECK(complaint("%y = transpose(%x) permutation=[1, 0] : f32[3, n] yield") ==
        "invalid transpose: result 0 is f32[2, n], but is declared f32[3, n]");
  CHECK(complaint("%y = iota count=n : i32[n] yield") ==
        "invalid iota: result 0 is i64[n], but is declared i32[n]");
  CHECK(complaint("%y = iota count=n : i64[min(n, 9)] yield") == "no error");
  CHECK(complaint("%y = sequence_at(%x) : f32[2] yield") ==
        "invalid sequence_at: it needs a sequence");
}

TEST_CASE("a region ends in its only yield") {
  CHECK(complaint("") == "a region does not end in a yield");
  CHECK(complaint("yield yield") == "invalid yield: it is not the last node of its region");
  CHECK(complaint("yield continues=0") == "only a loop's yield has `continues`");
}

TEST_CASE("branches yield the results of their if") {
  CHECK(complaint("if then { yield } yield") == "invalid if: it must have 2 regions");
  CHECK(complaint("%y = if : f32[n, 2] then { yield(%x) } else { yield } yield") ==
        "invalid if: a branch yields 0 values for 1 results");
  CHECK(complaint("%y = if : f32[n, 2] then { yield(%x) } else { yield(%k) } yield") ==
        "invalid if: yielded value 0 is i64[], but is declared f32[n, 2]");
}

TEST_CASE("a fusion has one region, which captures its operands and yields its results") {
  CHECK(complaint("%y = fusion : f32[n, 2] do { yield(%x) } yield") == "no error");
  CHECK(complaint("fusion yield") == "invalid fusion: it must have 1 regions");
  CHECK(complaint("fusion(%x) do { yield } yield") == "invalid fusion: it takes no operands");
  CHECK(complaint("%y = fusion : f32[n, 2] do { yield(%k) } yield") ==
        "invalid fusion: yielded value 0 is i64[], but is declared f32[n, 2]");
}

TEST_CASE("a loop's operands, body and results agree") {
  CHECK(complaint("loop<t> do { yield } yield") == "invalid loop: it must bind a symbol");
  CHECK(complaint("%y = loop<t>(%k) : i64[] do<i> { yield(%k) } yield") ==
        "invalid loop: the body takes 0 values for 1 operands");
  CHECK(complaint("%y = loop<t>(%x) : i64[] do<i>(%c: i64[]) { yield(%c) } yield") ==
        "invalid loop: initial value 0 is f32[n, 2], but is declared i64[]");
  CHECK(complaint("%y = loop<t> : i64[] do<i> { yield(%k) } yield") ==
        "invalid loop: result 0 is i64[t], but is declared i64[]");
}

TEST_CASE("a symbol is bound before its uses, by something that finds its value") {
  CHECK(complaint("if then { to_host<a>(%k) yield } else { yield } %y = iota count=a yield") ==
        "invalid iota: symbol \"a\" is not bound here");
  CHECK(complaint("%y = iota<a> count=a yield") == "invalid iota: symbol \"a\" is not bound here");
  CHECK(complaint("%y = retype<a>(%x) : f32[a + 1, 2] yield") ==
        "invalid retype: nothing gives symbol \"a\" its value");
  CHECK(complaint("%y = retype(%x) : f32[?, 2] yield") ==
        "invalid retype: symbol \"\" is not bound here");
}

TEST_CASE("what a faulty pass may leave is caught") {
  const auto function = parse(R"(function<n>(%x: f32[n]) {
    %a = map(%x) formula={exp($0)} : f32[n] @ Exp "a"
    %b = map(%a) formula={log($0)} : f32[n] @ Log "b"
    yield(%b) })");
  const std::vector<Node*> nodes = function->nodes();
  SUBCASE("a use before its definition") {
    nodes[1]->move_to(*function, nodes[0]);
    CHECK(testing::error_of([&] { verify(*function); }) ==
          "invalid map: operand 0 is not defined here\n  in Log \"b\"");
  }
  SUBCASE("a lost origin") {
    nodes[0]->origins.clear();
    CHECK(complaint(*function) == "invalid map: it has no origin");
  }
  SUBCASE("a symbol that is bound twice") {
    nodes[0]->binds = function->binds;
    CHECK(complaint(*function) == "invalid map: symbol \"n\" is bound twice");
  }
}

}  // namespace
}  // namespace ringlet::ir
