// Kernels in which threads combine what they have: reductions, norms, scans, sorts and transforms.
#include <doctest/doctest.h>

#include <limits>

#include "kernel_kit.hpp"

namespace ringlet::gpu {
namespace {

using ir::Combine;
using ir::Exprs;

// For axis 1: contiguous and not, short and long, and long enough to be cut into parts.
std::vector<Inputs> rows_of(DType dtype, bool with_specials = false) {
  testing::Random random;
  std::vector<Inputs> runs;
  for (const Dims& shape :
       {Dims{1, 1, 1}, {70, 3, 1}, {5, 131, 1}, {2, 37, 19}, {1, 8209, 1}, {1, 4099, 3}}) {
    const Tensor x = random.tensor(dtype, shape);
    runs.push_back({x});
    if (with_specials) runs.push_back({testing::with_special_values(x, random)});
  }
  return runs;
}

TEST_CASE("reductions take rows of any length and layout") {
  std::vector<Inputs> runs = rows_of(DType::f32, true);
  runs.push_back({Tensor::zeros(DType::f32, {3, 0, 2})});
  const Trial trial{.tolerance = {1e-5, 1e-4}, .kernels = {"reduce_parts"}};
  CHECK(gpu_difference(primitive(ir::Reduce{Combine::add, {1}}), runs, trial) == "");
  CHECK(gpu_difference(primitive(ir::Reduce{Combine::max, {0, 2}}), runs) == "");
  const Inputs bytes{testing::Random().tensor(DType::i8, {9, 3, 2}, -128, 127)};
  CHECK(gpu_difference(primitive(ir::Reduce{Combine::mul, {1}}), {bytes}) == "");
}

TEST_CASE("a map is reduced as it is computed") {
  testing::Random random;
  const testing::Body body = [](const Exprs& x) {
    ir::Formula formula;
    formula.append({ir::ScalarOp::mul,
                    DType::f32,
                    {formula.operand(0, DType::f32), formula.operand(1, DType::f32)}});
    return Exprs{make(ir::MapReduce{{formula, x[0].shape()}, {Combine::add, {0, 2}}}, x)};
  };
  const Inputs inputs{random.tensor(DType::f32, {5, 7, 33}), random.tensor(DType::f32, {7, 1})};
  CHECK(gpu_difference(body, {inputs}, {{1e-5, 1e-5}}) == "");
}

TEST_CASE("arg-reduce finds the first or the last of equals, and NaN before all") {
  for (const Combine combine : {Combine::min, Combine::max}) {
    for (const bool last : {false, true}) {
      CHECK(gpu_difference(primitive(ir::ArgReduce{combine, 1, last}), rows_of(DType::f32, true)) ==
            "");
      CHECK(gpu_difference(primitive(ir::ArgReduce{combine, 1, last}), rows_of(DType::i64),
                           {.wide = true}) == "");
    }
  }
}

TEST_CASE("softmax and layer norm") {
  std::vector<Inputs> runs = rows_of(DType::f32, true);
  runs.push_back(
      {Tensor::of<float>({1, 2, 1}, std::vector(2, -std::numeric_limits<float>::infinity()))});
  runs.push_back({Tensor::of<float>({1, 2, 1}, {0, -40})});
  CHECK(gpu_difference(primitive(ir::Softmax{1}), runs, {{1e-5, 0}}) == "");
  CHECK(gpu_difference(primitive(ir::Softmax{1, true}), runs, {{1e-5, 0}}) == "");

  testing::Random random;
  runs.clear();
  for (const Dims& shape : {Dims{3, 5, 67}, {1, 1, 1500}, {40, 9, 2}}) {
    runs.push_back({random.tensor(DType::f32, shape, 9, 11), random.tensor(DType::f32, {shape[2]}),
                    random.tensor(DType::f32, {shape[2]})});
  }
  CHECK(gpu_difference(primitive(ir::LayerNorm{1e-2}), runs, {{1e-5, 2e-5}}) == "");
  CHECK(gpu_difference(primitive(ir::LayerNorm{1e-2, false}), runs, {{1e-5, 1e-6}}) == "");
}

TEST_CASE("scans carry totals across lanes and parts") {
  CHECK(gpu_difference(primitive(ir::Cumulative{Combine::add, 1}), rows_of(DType::i32)) == "");
}

TEST_CASE("nonzero gives exactly the elements that are set, in order") {
  std::vector<Inputs> runs = rows_of(DType::f32, true);
  for (const Inputs& run : runs) {
    for (float& x : std::span(run[0].as<float>(), run[0].size())) x = x < 0.2F ? 0 : x;
  }
  runs.push_back({Tensor::zeros(DType::f32, {3, 0, 2})});
  runs.push_back({Tensor::zeros(DType::f32, {3, 4, 2})});
  CHECK(gpu_difference(primitive(ir::NonZero{}), runs) == "");
}

TEST_CASE("top-k is stable over one run and many") {
  const std::vector<Inputs> runs = rows_of(DType::f32, true);
  for (const bool largest : {false, true}) {
    const testing::Body body = [&](const Exprs& x) {
      const ir::Extent k = largest ? min(x[0].extent(1), 5) : x[0].extent(1);
      return primitive(ir::TopK{k, 1, largest})(x);
    };
    CHECK(gpu_difference(body, runs) == "");
  }
}

TEST_CASE("suppression keeps the very boxes that its definition does") {
  testing::Random random;
  std::vector<Inputs> runs;
  const auto scalar = [](float value) { return Tensor::of<float>({}, {value}); };
  for (const Dims& shape : {Dims{2, 3, 20}, {1, 1, 1100}, {1, 2, 256}, {1, 2, 0}, {0, 2, 3}}) {
    const Tensor boxes = random.tensor(DType::f32, {shape[0], shape[2], 4}, 0, 1);
    const Tensor scores = testing::with_special_values(random.tensor(DType::f32, shape), random);
    runs.push_back({boxes, scores, scalar(0.3F), scalar(-0.5F)});
    runs.push_back({boxes, scores, scalar(0.5F), scalar(std::numeric_limits<float>::infinity())});
  }
  CHECK(gpu_difference(primitive(ir::Nms{1000}), runs) == "");
  CHECK(gpu_difference(primitive(ir::Nms{7, true}), runs) == "");
}

TEST_CASE("the Fourier transform takes any length") {
  testing::Random random;
  std::vector<Inputs> runs;
  for (const int64_t length : {1, 2, 64, 400, 127, 131})
    runs.push_back({random.tensor(DType::f32, {3, length, 2})});
  for (const bool inverse : {false, true}) {
    CHECK(gpu_difference(primitive(ir::Fourier{inverse}), runs, {{1e-6, 1e-6}}) == "");
  }
}

}  // namespace
}  // namespace ringlet::gpu
