#include "ir/text/text.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "ir/builder/builder.hpp"
#include "testing/errors.hpp"

namespace ringlet::ir {
namespace {

std::string reprinted(std::string_view text) { return print(*parse(text), {.origins = false}); }

std::string parse_error(std::string_view text) {
  return testing::error_of([&] { parse(text); });
}

constexpr std::string_view with_origins =
    R"ir(function<n>(%0 "x": f32[n, 4], %1 "a \"b\"\x0a": i64[]) {
  to_host<steps in ..>(%1) @ Loop "l"
  %2 = loop<trips in 0..>(%0) count=steps : f32[n, 4] do<i in 0..>(%3: f32[n, 4]) {
    %4 "y" = map(%3) formula={tanh($0)} : f32[n, 4] @ Tanh "y" in body of Loop "l", "my.Op" "&lt;"
    yield(%4) continues=less(i, n) @ Loop "l"
  } @ Loop "l"
  yield(%2)
}
)ir";

TEST_CASE("names and origins round-trip") { CHECK(print(*parse(with_origins)) == with_origins); }

TEST_CASE("every kind of attribute and type round-trips") {
  const std::string text =
      R"ir(function<n, m in 1..8>(%0: f32[n, m, 4], %1: opt<seq<f16[?, 2]>>, %2: any, %3: i8[*]) {
  %4 = const value=f32[2, 1, 4]{0.1, -0, inf, -inf, nan, 1e-45, 3.4028235e+38, 7}
  %5 = const value=u64[2]{0, 18446744073709551615}
  %6 = const value=string[2]{"", "\\\x00\xff"}
  %7 = const value=bool[2, 2]{true}
  %8 = const value=c64[2]{1 2, 3 -4}
  %9 = const value=i4[0]{}
  %10 = conv(%0, %4) strides=[2] dilations=[1] before=[-1] output=[floor_div(m, 2)] epilogue={max($0, 0)} : f32[n, floor_div(m, 2), 2]
  %11 = random normal=true seed=-3 : f32[2*n - m + 1]
  %12 = layer_norm(%11, %11, %11) epsilon=1e-05 centre=false : f32[2*n - m + 1]
  %13 = reduce(%0) combine=max axes=[0, 2] : f32[1, m, 1]
  %14 = sequence_make dtype=i32 : seq<i32[none]>
  %15 = packed format="panels" parameters=[16] data=u8[1]{3} : device<f32[4, 4]>
  %16 = from_scalars values=[n - 9223372036854775808] : i64[]
  check condition=equal(n, m) text=["got ", ""] values=[n*m]
  %17, %18 = if<k> condition=-less(n, 3) + 1 : f32[k], any then {
    yield(%11, %2)
  } else {
    yield(%12, %2)
  }
  yield(%17)
}
)ir";
  CHECK(reprinted(text) == text);
}

TEST_CASE("formulas round-trip") {
  for (const std::string_view formula : {
           "$0",
           "f32(-0.5)",
           "($0 + 1) * $0 - ($0 - -2) / ($0 * 1e+20)",
           "t0 = $0 * 0.5 + cast<f32>($1); t0 * sigmoid(t0)",
           "select(less($1, 3), f32(1), f32(inf))",
           "select(bit_xor(equal($1, -1), true), 0, bitcast<f32>($1))",
       }) {
    const std::string text = fmt::format(
        "function(%0: f32[], %1: i32[]) {{\n  %2 = map(%0, %1) formula={{{}}} : f32[]\n"
        "  yield(%2)\n}}\n",
        formula);
    CHECK(reprinted(text) == text);
  }
}

TEST_CASE("the parser infers types, and takes any names and comments") {
  const auto function = parse(R"(function<n>(%x: f32[n, 2]) {  // A comment.
    %flat = reshape(%x) shape=[(n + n)]
    yield(%flat) })");
  CHECK(print(*function) == R"(function<n>(%0: f32[n, 2]) {
  %1 = reshape(%0) : f32[2*n] @ reshape "line 2"
  yield(%1)
}
)");
}

TEST_CASE("symbols get distinct names that parse") {
  Function function;
  for (const char* hint : {"batch size", "batch size", "", "s0", "2d", "none"}) {
    function.binds.push_back(Extent::symbol(axis_range, hint));
  }
  function.add_argument(Type::tensor(DType::f32, function.binds));
  function.insert(Yield{}, {});
  const std::string text = print(function);
  CHECK(text.starts_with("function<batch_size, batch_size_1, s0, s0_1, _2d, none_1>"));
  CHECK(print(*parse(text)) == text);
}

TEST_CASE("an extent that shares its parts prints in linear space") {
  Function function;
  function.binds = {Extent::symbol(), Extent::symbol()};
  function.add_argument(Type::tensor(DType::f32, function.binds));
  Extent count = function.binds[0];
  for (int i = 0; i < 60; ++i) count = select(less(count, function.binds[1] + i), count, i);
  Builder builder(function);
  builder.origins = {std::make_shared<Origin>(Origin{"Range", "r"})};
  function.insert(Yield{}, builder.insert(Iota{count}).results());
  const std::string text = print(function);
  CHECK(text.size() < 5000);
  CHECK(print(*parse(text)) == text);
}

TEST_CASE("large constants can be left out") {
  const auto function = parse("function { %c = const value=i8[3]{1, 2, 3} yield }");
  CHECK(print(*function, {false, 2}) == "function {\n  %0 = const value=i8[3]{...}\n  yield\n}\n");
}

TEST_CASE("a mistake in the text is reported at its line and column") {
  CHECK(parse_error("") == "line 1, column 1: expected `function`");
  CHECK(parse_error("function {\n  yield(%x)\n}") == "line 2, column 11: `%x` is not defined");
  CHECK(parse_error("function { frob }") == "line 1, column 16: `frob` is not a primitive");
  CHECK(parse_error("function(%x: f32[n])") == "line 1, column 19: symbol `n` is not declared");
  CHECK(parse_error("function { yield up=1 }") == "line 1, column 20: yield has no attribute `up`");
  CHECK(parse_error("function { iota count=1 }") == "line 1, column 16: 0 names for 1 results");
  CHECK(parse_error("function { %c = const value=u8[]{256} }") ==
        "line 1, column 37: `256` is not a number of type u8");
  CHECK(parse_error("function { %c = const value=u8[3]{1, 2} }") ==
        "line 1, column 40: 2 elements for [3]");
  CHECK(parse_error("function { %c = map formula={1 + 2} }") ==
        "line 1, column 35: this number needs a type, as in f32(1)");
  CHECK(
      parse_error("function { yield continues=" + std::string(5000, '(')).ends_with("too deeply"));
}

TEST_CASE("text that is cut short anywhere is an error") {
  for (size_t length = 0; length < with_origins.size() - 1; ++length) {
    CHECK(parse_error(with_origins.substr(0, length)).starts_with("line "));
  }
}

TEST_CASE("a drawing has a cluster for each region, and a model's text stays text") {
  const std::string dot = print_dot(*parse(with_origins));
  CHECK(dot.find("subgraph cluster_") != std::string::npos);
  CHECK(dot.find(R"(label="\"a \\\"b\\\"\\x0a\"\ni64[]")") != std::string::npos);
  CHECK(dot.find("n0 -> n3;") != std::string::npos);
  CHECK(std::ranges::count(dot, '{') == std::ranges::count(dot, '}'));
}

}  // namespace
}  // namespace ringlet::ir
