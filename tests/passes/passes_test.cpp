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
#include <set>

#include "cpu/conv/planes.hpp"
#include "cpu/conv/rewrites.hpp"
#include "cpu/depth_first/chains.hpp"
#include "cpu/elementwise/join_maps.hpp"
#include "cpu/loops/lane_loops.hpp"
#include "ir/builder/builder.hpp"
#include "ir/builder/composites.hpp"
#include "ir/text/text.hpp"
#include "ir/verifier.hpp"
#include "reference/reference.hpp"
#include "support/error.hpp"
#include "support/noise.hpp"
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
    Noise noise(0);
    return reference::run(function, inputs, {.noise = &noise});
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

// Stands in for a target's kernels.
Tensor run_on_reference(const ir::Op& op, const std::vector<Tensor>& operands) {
  ir::Function function;
  ir::Builder builder(function);
  ir::Values constants;
  for (const Tensor& operand : operands) constants.push_back(builder.add(ir::Const{operand}));
  builder.insert(ir::Yield{}, {builder.insert(op, constants).result()});
  ir::expand_composites(function);
  return reference::run(function, {})[0].tensor();
}

// Every target-neutral pass, in a target's order.
void all_stages(Pipeline& pipeline) {
  find_quantised_work(pipeline);
  pipeline.run("widen_floats", widen_floats);
  canonicalise(pipeline);
  pipeline.run("recognise_attention", recognise_attention);
  pipeline.run("narrow_attention_reads", narrow_attention_reads);
  // As a target might, this one declines a result of one column.
  pipeline.run("recognise_dequantise", recognise_dequantise,
               [](const ir::Node& node) { return node.result()->shape().back() != 1; });
  pipeline.run("merge_products", merge_products, [](ir::Node& /*product*/) {});
  pipeline.run("fold_with_kernels", fold_with_kernels, run_on_reference);
  fold_layers(pipeline);
  move_work(pipeline);
  fuse_elementwise(pipeline);
  // As a target might, this one declines to multiply the terms together.
  pipeline.run("fuse_reductions", fuse_reductions, [](const ir::Node& node) {
    return node.as<ir::MapReduce>()->reduce.combine != ir::Combine::mul;
  });
  pipeline.run("fuse_resamples", fuse_resamples,
               [](const ir::Node& node) { return node.operand(2)->dtype() == DType::f32; });
}

// Runs the passes that the filter chooses, and verifies the function between them.
void run_verified(ir::Function& function, const Pipeline::Filter& filter = {}) {
  Pipeline pipeline(function, [&](std::string_view pass) {
    INFO("before ", pass);
    ir::verify(function);
    return !filter || filter(pass);
  });
  all_stages(pipeline);
  ir::verify(function);
}

std::set<std::string_view> pass_names() {
  std::set<std::string_view> names;
  run_verified(*ir::parse("function { yield }"), [&](std::string_view pass) {
    names.insert(pass);
    return false;
  });
  return names;
}

void check_text(ir::Function& rewritten, const Case& example) {
  remove_dead_code(rewritten);
  ir::verify(rewritten);
  const std::string& expected = example.after.empty() ? example.before : example.after;
  CHECK(text_of(rewritten) == text_of(*ir::parse(expected)));
}

void check_case(std::string_view pass, const Case& example) {
  const auto function = ir::parse(example.before);
  int turns = 0;
  run_verified(*function, [&](std::string_view each) { return each == pass && ++turns == 1; });
  check_text(*function, example);
  check_same_results(*ir::parse(example.before), *function);

  const auto optimised = ir::parse(example.before);
  run_verified(*optimised);
  check_same_results(*ir::parse(example.before), *optimised);
}

TEST_CASE("every pass rewrites its examples") {
  for (const std::string_view pass : pass_names()) {
    const std::vector<Case> cases = read_cases(pass);
    CHECK_MESSAGE(!cases.empty(), pass, " has no examples");
    for (const Case& example : cases) {
      INFO("case ", pass, ": ", example.title);
      CHECK_NOTHROW(check_case(pass, example));
    }
  }
}

// The reference knows no packed format, so the examples' packed data are plain weights.
ir::Function& unpacked(ir::Function& function) {
  walk(function, [](ir::Node& node) {
    if (const auto* packed = node.as<ir::Packed>()) node.op = ir::Const{packed->data};
  });
  return function;
}

void check_cpu_pass(std::string_view name, void (*pass)(ir::Function&)) {
  const std::vector<Case> cases = read_cases(name);
  CHECK_MESSAGE(!cases.empty(), name, " has no examples");
  for (const Case& example : cases) {
    INFO("case ", name, ": ", example.title);
    const auto function = ir::parse(example.before);
    pass(*function);
    check_text(*function, example);
    check_same_results(unpacked(*ir::parse(example.before)), unpacked(*function));
  }
}

TEST_CASE("the CPU's own passes rewrite their examples") {
  check_cpu_pass("find_chains", cpu::find_chains);
  check_cpu_pass("find_planes", cpu::find_planes);
  check_cpu_pass("fuse_lane_loops", cpu::fuse_lane_loops);
  check_cpu_pass("merge_phases", cpu::merge_phases);
  check_cpu_pass("join_maps", cpu::join_maps);
  check_cpu_pass("move_lanes_last", cpu::move_lanes_last);
  check_cpu_pass("separate_pools", cpu::separate_pools);
}

TEST_CASE("a fused node names its product first, and then all that it replaced") {
  const auto function = ir::parse(R"(
    function(%x: f32[2, 3], %w: f32[3, 3]) {
      %p = matmul(%x, %w) @ MatMul "product"
      %a = map(%p) formula={$0 + 1} : f32[2, 3] @ Add "bias"
      %y = map(%a) formula={tanh($0)} : f32[2, 3] @ Tanh "activation"
      yield(%y)
    })");
  run_verified(*function);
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
  run_verified(*function);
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
