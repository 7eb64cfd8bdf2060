// What lowering and the memory plan make of small programs, with no passes.
#include <doctest/doctest.h>

#include <algorithm>

#include "cpu/target.hpp"
#include "ir/text/text.hpp"
#include "lower/compile.hpp"

namespace ringlet::runtime {
namespace {

LinkedProgram plan_of(std::string_view text) {
  return lower::compile(*ir::parse(text), cpu::target());
}

template <class Kind>
std::vector<Step> steps_of(const LinkedProgram& plan) {
  std::vector<Step> found;
  std::ranges::copy_if(plan.steps, std::back_inserter(found),
                       [](const Step& step) { return std::holds_alternative<Kind>(step.action); });
  return found;
}

TEST_CASE("views take no step, even a reshape of a strided slice") {
  const LinkedProgram plan = plan_of(R"(
    function<b, t>(%x: f32[b, t, 12]) {
      %row = slice(%x) starts=[0, t - 1, 0] steps=[1, 1, 1] : f32[b, 1, 12]
      %heads = reshape(%row) : f32[b, 3, 4]
      %turned = transpose(%heads) permutation=[0, 2, 1]
      %y = map(%turned) formula={tanh($0)} : f32[b, 4, 3]
      yield(%y)
    })");
  CHECK(steps_of<step::Launch>(plan).size() == 1);
}

TEST_CASE("a chain of products alternates between two slots") {
  const LinkedProgram plan = plan_of(R"(
    function<n>(%x: f32[n, 64], %w: f32[64, 64]) {
      %a = matmul(%x, %w)
      %b = matmul(%a, %w)
      %c = matmul(%b, %w)
      %d = matmul(%c, %w)
      %e = matmul(%d, %w)
      yield(%e)
    })");
  const std::vector<Step> products = steps_of<step::Launch>(plan);
  CHECK(products[0].writes[0].slot != products[1].writes[0].slot);
  CHECK(products[0].writes[0].slot == products[2].writes[0].slot);
  CHECK(products[1].writes[0].slot == products[3].writes[0].slot);
}

TEST_CASE("branches overlay each other") {
  const LinkedProgram plan = plan_of(R"(
    function<n>(%x: f32[n, n]) {
      %y = if condition=less(n, 4) : f32[n, n] then {
        %a = matmul(%x, %x)
        %b = matmul(%a, %x)
        yield(%b)
      } else {
        %c = matmul(%x, %x)
        %d = matmul(%x, %c)
        yield(%d)
      }
      yield(%y)
    })");
  const std::vector<Step> products = steps_of<step::Launch>(plan);
  CHECK(products[0].writes[0].slot == products[2].writes[0].slot);
}

TEST_CASE("a carried value is updated in place, and a capture is not") {
  const LinkedProgram plan = plan_of(R"(
    function<n>(%x: f32[16], %ruler: f32[n]) {
      %capture = map(%x) formula={tanh($0)} : f32[16]
      %y = loop<trips in 0..>(%x) count=n : f32[16] do<i in 0..>(%v: f32[16]) {
        %next = map(%capture, %v) formula={$0 + $1} : f32[16]
        yield(%next)
      }
      yield(%y)
    })");
  const Step update = steps_of<step::Launch>(plan)[1];
  CHECK(update.writes[0].slot == update.reads[1].slot);
  CHECK(update.writes[0].slot != update.reads[0].slot);
  // The whole iteration is the map and the jump back.
  const int32_t head =
      std::get<step::RepeatLoop>(steps_of<step::RepeatLoop>(plan)[0].action).target;
  CHECK(std::holds_alternative<step::RepeatLoop>(plan.steps[head + 1].action));
}

TEST_CASE("a loop's dense copy of a capture is made once, before it") {
  const LinkedProgram plan = plan_of(R"(
    function<n>(%x: f32[6], %w: f32[2, 3], %ruler: f32[n]) {
      %turned = transpose(%w) permutation=[1, 0]
      %y = loop<trips in 0..>(%x) count=n : f32[6] do<i in 0..>(%v: f32[6]) {
        %flat = reshape(%turned) : f32[6]
        %next = map(%v, %flat) formula={$0 + $1} : f32[6]
        yield(%next)
      }
      yield(%y)
    })");
  REQUIRE(steps_of<step::Launch>(plan).size() == 2);
  CHECK(std::holds_alternative<step::Launch>(plan.steps[0].action));
}

}  // namespace
}  // namespace ringlet::runtime
