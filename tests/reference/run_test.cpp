// Control flow, symbols, sequences and optionals on the reference target.
#include <doctest/doctest.h>

#include "reference/program.hpp"
#include "testing/errors.hpp"

namespace ringlet::reference {
namespace {

TEST_CASE("an if binds the extents on which its branches disagree") {
  const std::string text = R"(function<n>(%x: i64[n]) {
    %y = if<k> condition=less(n, 3) : i64[k] then {
      %twice = concat(%x, %x)
      yield(%twice)
    } else {
      yield(%x)
    }
    %size = from_scalars values=[k]
    yield(%y, %size) })";
  CHECK(run_text(text, {"i64[2]{1, 2}"}) == "i64[4]{1, 2, 1, 2}; i64[]{4}");
  CHECK(run_text(text, {"i64[3]{1, 2, 3}"}) == "i64[3]{1, 2, 3}; i64[]{3}");
}

TEST_CASE("a loop grows its carried values, stacks its rows, and may stop early") {
  const std::string text = R"(function(%count: i64[]) {
    to_host<count in ..>(%count)
    %start = const value=i64[1]{7}
    %all, %rows = loop<trips, k>(%start) count=count : i64[k], i64[trips, 1] do<i, m>(%a: i64[m]) {
      %row = from_scalars shape=[1] values=[min(i, m)]
      %longer = concat(%a, %row)
      yield(%longer, %row) continues=less(m, 3)
    }
    yield(%all, %rows) })";
  CHECK(run_text(text, {"i64[]{-1}"}) == "i64[1]{7}; i64[0, 1]{}");
  CHECK(run_text(text, {"i64[]{2}"}) == "i64[3]{7, 0, 1}; i64[2, 1]{0, 1}");
  CHECK(run_text(text, {"i64[]{9223372036854775807}"}) == "i64[4]{7, 0, 1, 2}; i64[3, 1]{0, 1, 2}");
}

TEST_CASE("a fusion may hold a whole loop, and binds the extents that only its region knows") {
  const std::string text = R"(function<n>(%x: i64[n]) {
    %y = fusion<j> kind="any" : i64[j] do {
      %all = loop<trips, k>(%x) count=2 : i64[k] do<i, m>(%a: i64[m]) {
        %longer = concat(%a, %x)
        yield(%longer)
      }
      yield(%all)
    }
    %size = from_scalars values=[j]
    yield(%y, %size) })";
  CHECK(run_text(text, {"i64[2]{1, 2}"}) == "i64[6]{1, 2, 1, 2, 1, 2}; i64[]{6}");
}

TEST_CASE("a body may swap its arguments, and a capture outlives each iteration") {
  CHECK(run_text(R"(function(%x: i32[], %y: i32[]) {
    %step = map(%x) formula={$0 * 10}
    %p, %q = loop<t>(%x, %y) count=3 : i32[], i32[] do<i>(%a: i32[], %b: i32[]) {
      %next = map(%a, %step) formula={$0 + $1}
      yield(%b, %next)
    }
    yield(%p, %q) })",
                 {"i32[]{1}", "i32[]{2}"}) == "i32[]{12}; i32[]{21}");
}

TEST_CASE("an error names its place and its iteration") {
  CHECK(run_text(R"(function {
    loop<t> count=9 do<i> {
      if condition=1 then {
        check condition=less(i, 4) text=["row ", " is too far"] values=[2*i]
          @ Gather "g" in then_branch of If "f" in body of Loop "l"
        yield
      } else { yield } @ If "f" in body of Loop "l"
      yield
    } @ Loop "l"
    yield })") == R"(row 8 is too far
  in Gather "g"
  in the then_branch of If "f"
  in iteration 4 of Loop "l")");
}

TEST_CASE("a symbol takes no value outside its range") {
  CHECK(run_text("function(%k: i64[]) { to_host<k in 0..9>(%k) yield }", {"i64[]{10}"})
            .starts_with("a size or count of 10 is outside the range 0 to 9"));
}

TEST_CASE("a value that belies its type is caught") {
  CHECK(run_text("function<n>(%x: i8[n]) { %y = iota count=n : i64[n + 1] yield }", {"i8[2]{0}"})
            .starts_with("a value of type i64[2 + 1] is int64 [2]"));
}

TEST_CASE("sequences are values") {
  CHECK(run_text(R"(function(%a: i8[1], %b: i8[2]) {
    %one = sequence_make(%a) dtype=i8
    %left = sequence_insert(%one, %a) position=1
    %right = sequence_insert(%one, %b) position=1
    %front = sequence_insert(%right, %b)
    %rest = sequence_erase(%front) position=1
    length<count>(%front)
    %last = sequence_at<n>(%front) position=count - 1 : i8[n]
    %joined = sequence_join<m>(%front) : i8[m]
    yield(%one, %left, %right, %rest, %last, %joined) })",
                 {"i8[1]{1}", "i8[2]{2}"}) ==
        "<i8[1]{1}>; <i8[1]{1} i8[1]{1}>; <i8[1]{1} i8[2]{2}>; <i8[2]{2} i8[2]{2}>; i8[2]{2}; "
        "i8[5]{2, 2, 1, 2, 2}");
}

TEST_CASE("a join takes its shape from the elements") {
  const std::string stack = R"(function<n>(%a: i8[2], %b: i8[n]) {
    %list = sequence_make(%a, %b) dtype=i8
    %y = sequence_join(%list) axis=-1 stack=true : i8[*]
    yield(%y) })";
  CHECK(run_text(stack, {"i8[2]{1, 2}", "i8[2]{3, 4}"}) == "i8[2, 2]{1, 3, 2, 4}");
  CHECK(run_text(stack, {"i8[2]{1, 2}", "i8[1]{3}"})
            .starts_with("cannot stack int8 [2] and int8 [1] on axis 1"));
  CHECK(run_text(R"(function {
    %none = sequence_make
    %ranked = sequence_join<n>(%none) : f32[n, 3]
    %unranked = sequence_join(%none) : f32[*]
    yield(%ranked, %unranked) })") == "f32[0, 3]{}; f32[0]{}");
}

TEST_CASE("a loop appends to a sequence thousands of times") {
  CHECK(run_text(R"(function {
    %none = sequence_make dtype=i64
    %list = loop<t>(%none) count=5000 : seq<i64[]> do<i>(%so_far: seq<i64[]>) {
      %item = from_scalars values=[i]
      %more = sequence_insert(%so_far, %item) position=i
      yield(%more)
    }
    %all = sequence_join<n>(%list) stack=true : i64[n]
    %sum = reduce(%all) axes=[0]
    yield(%sum) })") == "i64[1]{12497500}");
}

TEST_CASE("retype wraps, unwraps and recovers a shape, or says what it found") {
  const std::string text = R"(function<n>(%x: f32[n]) {
    %maybe = if condition=less(0, n) : opt<f32[*]> then {
      %some = retype(%x) : opt<f32[*]>
      yield(%some)
    } else {
      %none = retype : opt<f32[*]>
      yield(%none)
    }
    length<present in 0..1>(%maybe)
    %flag = from_scalars dtype=bool values=[present]
    %y = retype(%maybe) : f32[]
    yield(%flag, %y) })";
  CHECK(run_text(text, {"f32[1]{5}"}) == "bool[]{true}; f32[]{5}");
  CHECK(run_text(text, {"f32[2]{5}"}).starts_with("expected f32[], but found float32 [2]"));
  CHECK(run_text(text, {"f32[0]{}"}).starts_with("expected f32[], but found an empty optional"));
}

TEST_CASE("a value is freed after its last use") {
  const auto function = ir::parse(R"(function {
    %first = deferred : any
    %second = deferred(%first) on=[0] : any
    %third = deferred(%second) on=[0] : any
    yield(%third) })");
  std::vector<std::weak_ptr<const void>> made;
  const auto make = [&](const ir::Node&, std::span<const Datum>, const RunControl&) {
    if (made.size() == 2) CHECK((made[0].expired() && !made[1].expired()));
    const Tensor result = Tensor::of<int64_t>({}, {std::ssize(made)});
    made.push_back(result.owner);
    return std::vector{Datum::of(result)};
  };
  CHECK(spell(run(*function, {}, {}, make)[0]) == "i64[]{2}");
}

TEST_CASE("an endless loop can be stopped") {
  const auto function = ir::parse(
      "function { loop<t in 0..> count=9223372036854775807 do<i in 0..> { yield } yield }");
  int polls = 0;
  const RunControl control{nullptr, [&] { return ++polls == 3; }};
  CHECK(
      testing::error_of([&] { run(*function, {}, control); }).starts_with("the run was cancelled"));
  CHECK(polls == 3);
}

}  // namespace
}  // namespace ringlet::reference
