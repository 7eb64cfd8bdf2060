// The analysis of a loop's independent lanes: IR text in, and the verdict out.
#include "ir/analysis/lanes.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/text/text.hpp"
#include "ir/verifier.hpp"

namespace ringlet::ir {
namespace {

std::string spell_axis(LaneAxis axis) { return axis ? std::to_string(*axis) : "-"; }

const Node& loop_in(const Function& function) {
  verify(function);
  return *std::ranges::find_if(function, [](const Node& node) { return node.is<Loop>(); });
}

// For each kind of lanes the axes of the loop's results, as in "0-; 11", and then the reasons.
std::string verdict_on(const std::string& text) {
  const auto function = parse(text);
  const Node& loop = loop_in(*function);
  const LaneSearch search = find_lanes(loop);
  std::string verdict;
  for (const Lanes& lanes : search.found) {
    for (const Value* result : loop.results()) verdict += spell_axis(lanes.axis_of(result));
    verdict += "; ";
  }
  for (const std::string& reason : search.declined) verdict += reason + "; ";
  return verdict.substr(0, verdict.size() - 2);
}

// The nodes make %g from %h, a cube, so that any axis would fit in any other's place.
std::string cube_loop(std::string_view nodes) {
  return fmt::format(R"(
    function(%x: f32[4, 4, 4], %w: f32[4, 4], %v: f32[4], %s: f32[], %k: i64[4], %f: f32[4, 1, 4], %l: f32[4, 8, 4], %list: seq<f32[4]>) {{
      %p = packed format="plain" data=f32[1]{{0}} : f32[4, 4]
      %y = loop<trips in 0..>(%x) count=3 : f32[4, 4, 4] do<i in 0..2>(%h: f32[4, 4, 4]) {{
        {}
        yield(%g)
      }}
      yield(%y)
    }})",
                     nodes);
}

std::string axes_kept_by(std::string_view nodes) {
  const auto function = parse(cube_loop(nodes));
  const Node& loop = loop_in(*function);
  std::string axes;
  for (const Lanes& lanes : find_lanes(loop).found)
    axes += spell_axis(lanes.axis_of(loop.result()));
  return axes;
}

TEST_CASE("each primitive keeps just the axes that it does not mix") {
  const std::string g = "\n%g = map(%h, %a) formula={$0 + $1} : f32[4, 4, 4]";
  const std::string whole = "\n%g = slice(%a) starts=[0, 0, 0] steps=[1, 1, 1] : f32[4, 4, 4]";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"%g = map(%h, %w) formula={$0 * $1} : f32[4, 4, 4]", "012"},
      {"%a = reduce(%h) axes=[1]" + g, "02"},
      {"%a = reduce(%h) axes=[0, 2]" + g, "1"},
      {"%a = map_reduce(%h, %w) formula={$0 * $1} shape=[4, 4, 4] axes=[2]" + g, "01"},
      {"%b = arg_reduce(%h) axis=0\n%a = map(%b) formula={cast<f32>($0)} : f32[1, 4, 4]" + g, "12"},
      {"%g = cumulative(%h) axis=1", "02"},
      {"%g = softmax(%h) axis=2", "01"},
      {"%g, %at = topk(%h) k=4 axis=0", "12"},
      {"%g = layer_norm(%h, %v, %v)", "01"},
      {"%g = transpose(%h) permutation=[1, 0, 2]", "2"},
      {"%a = transpose(%h) permutation=[0, 2, 1]" + g, "0"},
      {"%a = transpose(%h) permutation=[1, 2, 0]\n%g = transpose(%a) permutation=[2, 0, 1]", "012"},
      {"%a = reshape(%h) : f32[4, 16]\n%g = reshape(%a) : f32[4, 4, 4]", "0"},
      {"%a = reshape(%h) : f32[2, 4, 8]\n%g = reshape(%a) : f32[4, 4, 4]", ""},
      {"%b = reduce(%h) axes=[2]\n%a = reshape(%b) : f32[4, 4]" + g, ""},
      {"%b = reduce(%h) axes=[0]\n%a = reshape(%b) : f32[4, 4]" + g, "12"},
      {"%a = reduce(%h) axes=[1]\n%g = broadcast(%a) : f32[4, 4, 4]", "02"},
      {"%g = slice(%h) starts=[0, 3, 0] steps=[1, -1, 1] : f32[4, 4, 4]", "02"},
      {"%g = slice(%h) starts=[0, 0, 0] steps=[1, 0, 1] : f32[4, 4, 4]", "02"},
      {"%g = slice(%h) starts=[0, 0, i] steps=[1, 1, 1] : f32[4, 4, 4]", "01"},
      {"%a = slice(%h) starts=[0, 0, 0] steps=[1, 1, 1] : f32[1, 4, 4]" + g, "12"},
      {"%a = concat(%x, %h) axis=1" + whole, "02"},
      {"%e = slice(%x) starts=[0, 0, 0] steps=[1, 1, 1] : f32[4, 0, 4]\n"
       "%g = concat(%e, %h) axis=1",
       "02"},
      {"%a = pad(%h, %s) before=[0, 0, 1] after=[0, 0, 0]" + whole, "01"},
      {"%g = gather(%h, %k) axis=1", "02"},
      {"%g = gather(%h, %k) axis=0", "12"},
      {"%j = map(%h) formula={cast<i64>($0)} : i64[4, 4, 4]\n%g = gather(%v, %j)", "012"},
      {"%g = scatter(%h, %x, %k)", ""},
      {"%g = matmul(%h, %w)", "01"},
      {"%g = matmul(%w, %h)", "02"},
      {"%g = matmul(%h, %h)", "0"},
      {"%g = matmul(%x, %w, %h) epilogue={$0 + $1}", "012"},
      {"%g = matmul(%x, %p, %h) epilogue={$0 + $1}", "01"},
      {"%g = attention(%h, %x, %x)", "0"},
      {"%g = conv(%h, %f) strides=[1] dilations=[1] before=[0] output=[4]", "0"},
      {"%g = conv(%f, %h) strides=[1] dilations=[1] before=[3] output=[4]", ""},
      {"%g = pool(%h) kernel=[2] strides=[1] dilations=[1] before=[0] output=[4]", "0"},
      {"%at = nonzero<found>(%h)\n%g = map(%h) formula={$0} : f32[4, 4, 4]", ""},
      {"%a = reshape(%v) : f32[4, 1, 1]\nto_host<a, b, c, d>(%k)" + g, "012"},
  };
  for (const auto& each : cases) {
    INFO(each.first);
    CHECK(axes_kept_by(each.first) == each.second);
  }
}

TEST_CASE("the analysis says why it declined") {
  CHECK(verdict_on(cube_loop("%g = softmax(%h) axis=2")) ==
        "0; 1; axis 2 of carried value 0: softmax mixes the lanes");
  CHECK(verdict_on(cube_loop("%g = transpose(%h) permutation=[1, 0, 2]")) ==
        "2; axis 0 of carried value 0: carried value 0 does not keep its lanes; "
        "axis 1 of carried value 0: carried value 0 does not keep its lanes");
  CHECK(verdict_on(cube_loop("%r = random : f32[]\n"
                             "%g = map(%h, %r) formula={$0 + $1} : f32[4, 4, 4]")) ==
        "each lane would draw its own random numbers");
  CHECK(verdict_on(cube_loop("%made = sequence_make(%x)\n%g = softmax(%h)")) ==
        "the body has a value that is no plain tensor");
  CHECK(verdict_on(cube_loop("length<items>(%list)\n%g = softmax(%h)")) ==
        "the body has a value that is no plain tensor");
  CHECK(verdict_on(cube_loop("%g = if condition=less(i, 1) : f32[4, 4, 4] then {\n"
                             "%a = softmax(%h)\nyield(%a)\n} else {\nyield(%x)\n}")) ==
        "the body has a region of its own");
  CHECK(verdict_on(R"(
    function(%x: f32[4]) {
      %y = loop<trips in 0..>() count=3 : f32[3, 4] do<i in 0..2> {
        yield(%x)
      }
      yield(%y)
    })") == "the loop carries nothing");
}

TEST_CASE("the carried values that are tried are few") {
  const auto verdict_with = [](int count) {
    std::string results = "%y", initial = "%x", types = "f32[4]", arguments = "%h: f32[4]";
    std::string yielded = "%h";
    for (int index = 1; index < count; ++index) {
      results += fmt::format(", %y{}", index);
      initial += ", %x";
      types += ", f32[4]";
      arguments += fmt::format(", %h{}: f32[4]", index);
      yielded += ", %h";
    }
    return verdict_on(fmt::format(
        "function(%x: f32[4]) {{\n{} = loop<trips in 0..>({}) count=3 : {} do<i in 0..2>({}) {{\n"
        "yield({})\n}}\nyield(%y)\n}}",
        results, initial, types, arguments, yielded));
  };
  CHECK(verdict_with(16) == std::string(16, '0'));
  CHECK(verdict_with(17) == "the loop carries too many values");
}

TEST_CASE("lanes must not decide when the loop ends") {
  CHECK(verdict_on(R"(
    function(%x: bool[2]) {
      %y = loop<trips in 0..>(%x) count=3 : bool[2] do<i in 0..2>(%h: bool[2]) {
        to_host<a in 0..1, b in 0..1>(%h)
        yield(%h) continues=a
      }
      yield(%y)
    })") == "axis 0 of carried value 0: to_host mixes the lanes");
}

TEST_CASE("lanes keep their number") {
  CHECK(verdict_on(R"(
    function(%x: f32[4, 4]) {
      %y = loop<trips in 0.., last>(%x) count=3 : f32[4, last] do<i in 0..2, n>(%h: f32[4, n]) {
        %g = concat(%h, %h) axis=1
        yield(%g)
      }
      yield(%y)
    })") == "0; axis 1 of carried value 0: its extent varies");
  // With n = 1, the one lane of %h would be needed by all those of %g.
  CHECK(verdict_on(R"(
    function<n, m>(%x: f32[n], %z: f32[m]) {
      %y, %rows = loop<trips in 0..>(%x) count=3 : f32[n], f32[3, broadcast(n, m)] do<i in 0..2>(%h: f32[n]) {
        %g = map(%h, %z) formula={$0 + $1} : f32[broadcast(n, m)]
        yield(%h, %g)
      }
      yield(%y, %rows)
    })") == "axis 0 of carried value 0: map mixes the lanes");
}

TEST_CASE("lanes spread to the carried values that they reach, and join where they can") {
  const auto pair_verdict = [](std::string_view nodes) {
    return verdict_on(fmt::format(R"(
      function(%x: f32[4]) {{
        %y, %z, %rows = loop<trips in 0..>(%x, %x) count=3 : f32[4], f32[4], f32[3, 4] do<i in 0..2>(%a: f32[4], %b: f32[4]) {{
          {}
        }}
        yield(%y, %z, %rows)
      }})",
                                  nodes));
  };
  CHECK(pair_verdict("yield(%b, %a, %a)") == "001");
  CHECK(pair_verdict("yield(%a, %b, %x)") == "00-");
  CHECK(pair_verdict("%c = softmax(%b)\nyield(%a, %c, %c)") ==
        "0--; axis 0 of carried value 1: softmax mixes the lanes");
  // Only a second look at the body shows that the lanes of %a reach the softmax.
  CHECK(pair_verdict("%c = softmax(%b)\nyield(%c, %a, %a)") ==
        "axis 0 of carried value 0: softmax mixes the lanes; "
        "axis 0 of carried value 1: softmax mixes the lanes");
}

TEST_CASE("a value of captures alone is split only if every reader takes the same part") {
  const auto axes_of_first = [](const std::string& rest) {
    const auto function = parse(cube_loop("%a = map(%x) formula={$0 + 1} : f32[4, 4, 4]\n" + rest));
    const Node& loop = loop_in(*function);
    std::string axes;
    for (const Lanes& lanes : find_lanes(loop).found) {
      axes += spell_axis(lanes.axis_of(loop.region().begin()->result()));
    }
    return axes;
  };
  CHECK(axes_of_first("%g = map(%h, %a) formula={$0 * $1} : f32[4, 4, 4]") == "012");
  CHECK(axes_of_first("%g = matmul(%h, %a, %a) epilogue={$0 + $1}") == "0-");
  CHECK(axes_of_first("%b = transpose(%a) permutation=[0, 2, 1]\n"
                      "%g = map(%h, %a, %b) formula={$0 * $1 + $2} : f32[4, 4, 4]") == "0--");
}

TEST_CASE("a value of captures alone is split only where its node keeps the axis") {
  const auto axes_of = [](const std::string& node) {
    const auto function =
        parse(cube_loop("%a = " + node + "\n%g = map(%h, %a) formula={$0 * $1} : f32[4, 4, 4]"));
    const Node& loop = loop_in(*function);
    std::string axes;
    for (const Lanes& lanes : find_lanes(loop).found) {
      axes += spell_axis(lanes.operand_axes(*loop.region().begin())[0]);
    }
    return axes;
  };
  CHECK(axes_of("broadcast(%f) : f32[4, 4, 4]") == "0-2");
  CHECK(axes_of("slice(%l) starts=[0, 0, 0] steps=[1, 1, 1] : f32[4, 4, 4]") == "0-2");
  CHECK(axes_of("pad(%f, %s) before=[0, 3, 0] after=[0, 0, 0]") == "0-2");
  CHECK(axes_of("pad(%f, %s) before=[0, 0, 0] after=[0, 3, 0]") == "0-2");
  CHECK(axes_of("pool(%x) kernel=[2] strides=[1] dilations=[1] before=[0] output=[4]") == "0--");
}

TEST_CASE("the lanes of two carried values stay apart unless they are alike") {
  const auto pair_verdict = [](std::string_view first, std::string_view second,
                               std::string_view nodes) {
    return verdict_on(fmt::format(R"(
      function<n, m>(%n: f32[n], %m: f32[m], %x: {0}, %w: {1}) {{
        %y, %z = loop<trips in 0..>(%x, %w) count=3 : {0}, {1} do<i in 0..2>(%a: {0}, %b: {1}) {{
          {2}
        }}
        yield(%y, %z)
      }})",
                                  first, second, nodes));
  };
  CHECK(pair_verdict("f32[4]", "f32[6]", "yield(%a, %w)") == "0-; -0");
  CHECK(pair_verdict("f32[4]", "f32[4, 1]",
                     "%outer = map(%a, %b) formula={$0 * $1} : f32[4, 4]\nyield(%a, %b)") ==
        "0-; -0");
  CHECK(pair_verdict("f32[n]", "f32[m]", "yield(%a, %a)") ==
        "-0; axis 0 of carried value 0: carried value 1 does not keep its lanes");
}

}  // namespace
}  // namespace ringlet::ir
