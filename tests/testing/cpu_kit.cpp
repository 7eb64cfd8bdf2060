#include "testing/cpu_kit.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "cpu/isa.hpp"
#include "cpu/target.hpp"
#include "ir/builder/composites.hpp"
#include "lower/compile.hpp"
#include "reference/reference.hpp"
#include "runtime/program.hpp"
#include "support/error.hpp"

namespace ringlet::testing {
namespace {

void build(ir::Function& function, const Body& body, const std::vector<Inputs>& runs) {
  ir::Builder builder(function);
  builder.origins = {std::make_shared<ir::Origin>("Test", "body")};
  ir::Exprs arguments;
  for (size_t i = 0; i < runs[0].size(); ++i) {
    const Tensor& first = runs[0][i];
    ir::Shape shape = ir::shape_of(first.shape);
    for (int axis = 0; axis < first.rank(); ++axis) {
      const auto agrees = [&](const Inputs& run) {
        return run[i].shape[axis] == first.shape[axis];
      };
      if (std::ranges::all_of(runs, agrees)) continue;
      shape[axis] = function.binds.emplace_back(ir::Extent::symbol());
    }
    arguments.emplace_back(builder, function.add_argument(ir::Type::tensor(first.dtype, shape)));
  }
  builder.insert(ir::Yield{}, values_of(body(arguments)));
}

std::vector<Datum> data_of(const Inputs& inputs) {
  std::vector<Datum> data;
  for (const Tensor& input : inputs) data.push_back(Datum::of(input));
  return data;
}

// The CPU runs first, so that an error which a test expects is the CPU's.
std::string compare(const Body& body, const std::vector<Inputs>& runs, Tolerance tolerance,
                    bool with_passes) {
  static const std::array pools{make_thread_pool(1), make_thread_pool(3)};
  ir::Function definition;
  build(definition, body, runs);
  expand_composites(definition);
  std::vector<std::vector<Datum>> expected;
  std::string problem;
  for_each_isa([&] {
    for (const auto& pool : pools) {
      ir::Function function;
      build(function, body, runs);
      passes::Pipeline pipeline(function);
      if (with_passes) cpu::target().optimise(pipeline, *pool);
      const runtime::Program program(lower::compile(function, cpu::target()), pool);
      for (size_t run = 0; run < runs.size(); ++run) {
        const std::vector<Datum> actual = program.run(data_of(runs[run]));
        if (expected.size() == run)
          expected.push_back(reference::run(definition, data_of(runs[run])));
        for (size_t i = 0; i < expected[run].size() && problem.empty(); ++i) {
          const std::string found = difference(actual.at(i), expected[run][i], tolerance);
          if (found.empty()) continue;
          problem = fmt::format("on {} with {} threads, run {}, result {}: {}", cpu::current_isa(),
                                pool->size(), run, i, found);
        }
      }
    }
  });
  return problem;
}

// A tensor's elements, spread through a larger one, and the views that get them back.
struct Disguise {
  Tensor storage;
  ir::Transpose transpose;
  ir::Slice slice;

  Disguise(const Tensor& x, Random& random) {
    Dims& order = transpose.permutation;
    order.resize(x.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int axis = 1; axis < x.rank(); ++axis) {
      if (random.integer(0, 1) == 0) std::swap(order[axis], order[random.integer(0, axis)]);
    }
    Dims shape(x.rank());
    Dims starts;
    Dims steps;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t step = std::array{1, 1, 1, 1, 2, -1}[random.integer(0, 5)];
      const int64_t margin = random.integer(0, 2) / 2;
      shape[order[axis]] = x.shape[axis] * std::abs(step) + margin;
      starts.push_back(step > 0 ? margin : std::max<int64_t>(x.shape[axis] - 1, 0));
      steps.push_back(step);
    }
    storage = Tensor::zeros(x.dtype, shape);
    slice = {ir::shape_of(starts), ir::shape_of(steps), ir::shape_of(x.shape)};
    const Tensor view = storage.transposed(order).sliced(starts, steps, x.shape);
    copy_elements(size_of(x.dtype), x.shape, x.data, x.strides, view.data, view.strides);
  }
};

ir::Exprs apply_primitive(const ir::Op& op, const ir::Exprs& operands) {
  ir::Builder& builder = operands[0].builder();
  const bool binds = std::holds_alternative<ir::NonZero>(op) || std::holds_alternative<ir::Nms>(op);
  const ir::Node& node =
      builder.insert(op, values_of(operands), ir::Extents(binds ? 1 : 0, ir::Extent::symbol()));
  ir::Exprs results;
  for (ir::Value* result : node.results()) results.emplace_back(builder, result);
  return results;
}

}  // namespace

void for_each_isa(const std::function<void()>& body) {
  const auto restore = [](const std::string_view* name) { cpu::force_isa(*name); };
  const std::string_view first = cpu::current_isa();
  const std::unique_ptr<const std::string_view, decltype(restore)> guard(&first);
  for (const std::string_view isa : cpu::available_isas()) {
    INFO("on ", std::string(isa));
    cpu::force_isa(isa);
    body();
  }
}

std::string cpu_difference(const Body& body, const std::vector<Inputs>& runs, Tolerance tolerance) {
  return compare(body, runs, tolerance, true);
}

std::string kernel_difference(const ir::Op& op, const Inputs& operands, Random& random,
                              Tolerance tolerance) {
  const auto plain = [&](const ir::Exprs& arguments) { return apply_primitive(op, arguments); };
  std::string problem = compare(plain, {operands}, tolerance, false);
  if (!problem.empty()) return problem;

  std::vector<Disguise> disguises;
  Inputs stored;
  for (const Tensor& x : operands) stored.push_back(disguises.emplace_back(x, random).storage);
  const auto viewed = [&](ir::Exprs arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i] = make(disguises[i].slice, {make(disguises[i].transpose, {arguments[i]})});
    }
    return apply_primitive(op, arguments);
  };
  problem = compare(viewed, {stored}, tolerance, false);
  return problem.empty() ? "" : "with strides, " + problem;
}

Dims random_shape(Random& random, int min_rank) {
  constexpr std::array<int64_t, 12> extents{1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 35, 67};
  Dims shape(random.integer(min_rank, 4));
  do {
    for (int64_t& extent : shape) {
      extent = random.integer(0, 40) == 0 ? 0 : extents[random.integer(0, extents.size() - 1)];
    }
  } while (element_count(shape) > 3000);
  return shape;
}

Tensor with_special_values(const Tensor& tensor, Random& random) {
  using Limits = std::numeric_limits<float>;
  constexpr std::array specials{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0.0F,
                                -0.0F};
  Tensor result = tensor.clone();
  for (float& element : std::span(result.as<float>(), result.size())) {
    if (random.integer(0, 15) == 0) element = specials[random.integer(0, specials.size() - 1)];
  }
  return result;
}

}  // namespace ringlet::testing
