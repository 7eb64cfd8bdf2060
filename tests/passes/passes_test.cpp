// Runs the cases in tests/passes/PASS.ir. A case is a title, a function, and what it becomes:
//
//   // Case: a title
//   function(...) { ... }
//   // Becomes:
//   function(...) { ... }
//
// With no second function, the pass must leave the first alone. Dead code is removed before the two
// are compared. The reference target must give the same results before and after.
#include "passes/passes.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <fstream>
#include <iterator>

#include "ir/composites.hpp"
#include "ir/text.hpp"
#include "ir/verifier.hpp"
#include "reference/reference.hpp"
#include "support/error.hpp"
#include "testing/tensors.hpp"

namespace ringlet::passes {
namespace {

struct Case {
  std::string title, before, after;
};

std::vector<Case> read_cases(std::string_view pass) {
  constexpr std::string_view title_mark = "// Case: ";
  std::ifstream file(fmt::format("tests/passes/{}.ir", pass));
  std::vector<Case> cases;
  std::string* part = nullptr;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(title_mark)) {
      part = &cases.emplace_back(line.substr(title_mark.size())).before;
    } else if (line == "// Becomes:") {
      part = &cases.back().after;
    } else if (part != nullptr) {
      *part += line + "\n";
    }
  }
  return cases;
}

std::string text_of(const ir::Function& function) {
  return ir::print(function, {.origins = false});
}

// Extents and integers lie between 0 and 3, which covers empty and broadcast axes.
std::vector<Datum> random_inputs(const ir::Function& function, testing::Random& random) {
  ir::ExtentMap<ir::Extent> sizes;
  for (const ir::Extent& symbol : function.binds) sizes.emplace(symbol, random.integer(0, 3));
  std::vector<Datum> inputs;
  for (const ir::Value* argument : function.arguments()) {
    Dims shape;
    for (const ir::Extent& extent : argument->shape()) {
      shape.push_back(substitute(extent, sizes).offset());
    }
    const DType dtype = argument->dtype();
    inputs.push_back(Datum::of(is_integer(dtype) ? random.tensor(dtype, shape, 0, 3)
                                                 : random.tensor(dtype, shape)));
  }
  return inputs;
}

// Nothing if the run fails.
std::optional<std::vector<Datum>> outcome(const ir::Function& function,
                                          const std::vector<Datum>& inputs) {
  try {
    return reference::run(function, inputs);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::run_error) throw;
    return std::nullopt;
  }
}

void check_same_results(ir::Function& before, ir::Function& after) {
  ir::expand_composites(before);
  ir::expand_composites(after);
  testing::Random random;
  for (int trial = 0; trial < 24; ++trial) {
    const std::vector<Datum> inputs = random_inputs(before, random);
    const auto expected = outcome(before, inputs);
    const auto actual = outcome(after, inputs);
    REQUIRE(actual.has_value() == expected.has_value());
    if (!actual || !expected) continue;
    for (size_t index = 0; index < expected->size(); ++index) {
      const Tensor& wanted = expected->at(index).tensor();
      // A few last places, since sums are reordered and roundings skipped.
      const double error = size_of(wanted.dtype) == 2 ? 4e-3 : 1e-5;
      CHECK(testing::difference(actual->at(index).tensor(), wanted, {error, error}) == "");
    }
  }
}

void run_verified(ir::Function& function, const std::vector<Pass>& passes) {
  for (const Pass& pass : passes) {
    CAPTURE(pass.name);
    pass.run(function);
    ir::verify(function);
  }
}

std::vector<Pass> all_passes() {
  std::vector<Pass> passes = common_passes();
  std::ranges::copy(fusion_passes(), std::back_inserter(passes));
  passes.push_back({"fuse_reductions", [](ir::Function& function) {
                      // As a target might, this one declines to multiply the terms together.
                      fuse_reductions(function, [](const ir::Node& node) {
                        return node.as<ir::MapReduce>()->reduce.combine != ir::Combine::mul;
                      });
                    }});
  return passes;
}

void check_case(const Pass& pass, const Case& example) {
  const auto function = ir::parse(example.before);
  run_verified(*function, {pass, {"remove_dead_code", remove_dead_code}});
  const std::string& expected = example.after.empty() ? example.before : example.after;
  CHECK(text_of(*function) == text_of(*ir::parse(expected)));
  check_same_results(*ir::parse(example.before), *function);

  const auto optimised = ir::parse(example.before);
  run_verified(*optimised, all_passes());
  check_same_results(*ir::parse(example.before), *optimised);
}

TEST_CASE("every pass rewrites its examples") {
  std::vector<std::string_view> seen;
  for (const Pass& pass : all_passes()) {
    if (std::ranges::count(seen, pass.name) > 0) continue;
    seen.push_back(pass.name);
    const std::vector<Case> cases = read_cases(pass.name);
    CHECK_MESSAGE(!cases.empty(), pass.name, " has no examples");
    for (const Case& example : cases) {
      INFO("case ", pass.name, ": ", example.title);
      CHECK_NOTHROW(check_case(pass, example));
    }
  }
}

TEST_CASE("a fused node names its product first, and then all that it replaced") {
  const auto function = ir::parse(R"(
    function(%x: f32[2, 3], %w: f32[3, 3]) {
      %p = matmul(%x, %w) @ MatMul "product"
      %a = map(%p) formula={$0 + 1} : f32[2, 3] @ Add "bias"
      %y = map(%a) formula={tanh($0)} : f32[2, 3] @ Tanh "activation"
      yield(%y)
    })");
  run_passes(*function, all_passes());
  std::vector<std::string> names;
  for (const auto& origin : function->yield().operand(0)->producer()->origins) {
    names.push_back(origin->name);
  }
  CHECK(names == std::vector<std::string>{"product", "bias", "activation"});
}

TEST_CASE("a long chain is cut into formulas that a kernel can take") {
  constexpr int length = 200;
  std::string text = "function<n>(%v0: f32[n], %m: f32[200, n]) {\n";
  for (int i = 0; i < length; ++i) {
    text += fmt::format("%s{0} = slice(%m) starts=[{0}, 0] steps=[1, 1] : f32[1, n]\n", i);
    text +=
        fmt::format("%v{1} = map(%v{0}, %s{0}) formula={{tanh($0 + $1)}} : f32[1, n]\n", i, i + 1);
  }
  text += fmt::format("yield(%v{})\n}}", length);
  const auto function = ir::parse(text);
  run_verified(*function, all_passes());
  int maps = 0;
  for (const ir::Node& node : *function) {
    maps += static_cast<int>(node.is<ir::Map>());
    CHECK(node.operands().size() <= 16);
  }
  CHECK(maps == 14);
  check_same_results(*ir::parse(text), *function);
}

}  // namespace
}  // namespace ringlet::passes
