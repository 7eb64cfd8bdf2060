// Maps, copies, and the kernels that index.
#include <doctest/doctest.h>

#include "kernel_kit.hpp"
#include "support/error.hpp"

namespace ringlet::gpu {
namespace {

using ir::Exprs;

TEST_CASE("a map broadcasts, with 32-bit and 64-bit indices") {
  testing::Random random;
  std::vector<Inputs> runs;
  for (const Dims& shape :
       {Dims{3, 7, 5, 2, 11}, {1, 1, 1, 1, 1}, {2, 0, 3, 1, 2}, {1, 1, 1, 1, 1025}}) {
    runs.push_back(
        {random.tensor(DType::f32, shape), random.tensor(DType::f32, {shape[1], 1, shape[3], 1})});
  }
  const testing::Body body = [](const Exprs& x) { return Exprs{x[0] * x[1]}; };
  CHECK(gpu_difference(body, runs) == "");
  CHECK(gpu_difference(body, runs, {.wide = true}) == "");
}

TEST_CASE("copies transpose through tiles, and take any number of axes") {
  testing::Random random;
  const testing::Body turn = [](const Exprs& x) {
    return Exprs{reshape(transpose(x[0], {0, 2, 1}), {x[0].size()})};
  };
  const std::vector<Inputs> runs{{random.tensor(DType::f32, {3, 37, 70})},
                                 {random.tensor(DType::f32, {17, 5, 300})},
                                 {random.tensor(DType::f32, {1, 32, 16})}};
  CHECK(gpu_difference(turn, runs, {.kernels = {"transpose"}}) == "");
  const testing::Body shuffle = [](const Exprs& x) {
    return Exprs{reshape(transpose(x[0], {7, 5, 3, 1, 6, 4, 2, 0}), {x[0].size()})};
  };
  CHECK(gpu_difference(shuffle, {{random.tensor(DType::i32, {2, 3, 2, 3, 2, 4, 2, 3})}}) == "");
}

TEST_CASE("concat joins many parts, of which some are empty") {
  testing::Random random;
  std::vector<Inputs> runs;
  for (const Dims& lengths : {Dims{1, 0, 40, 2, 3, 1}, {0, 0, 0, 0, 0, 1}, {2, 2, 2, 2, 0, 0}}) {
    Inputs& parts = runs.emplace_back();
    for (const int64_t length : lengths) parts.push_back(random.tensor(DType::f32, {3, length, 5}));
  }
  CHECK(gpu_difference(primitive(ir::Concat{1}), runs) == "");
}

TEST_CASE("pad fills, reflects, repeats and wraps, however far") {
  testing::Random random;
  for (const auto mode :
       {ir::PadMode::constant, ir::PadMode::reflect, ir::PadMode::edge, ir::PadMode::wrap}) {
    std::vector<Inputs> runs;
    for (const Dims& shape :
         {Dims{2, 3, 40}, {1, 1, 2}, {2, mode == ir::PadMode::constant ? 0 : 9, 1}}) {
      runs.push_back({random.tensor(DType::f32, shape), random.tensor(DType::f32, {})});
    }
    CHECK(gpu_difference(primitive(ir::Pad{{0, 7, 1}, {0, 2, 9}, mode}), runs) == "");
  }
}

Inputs with_indices(testing::Random& random, Inputs inputs, const Dims& picks) {
  const Dims shape = inputs[0].shape;
  inputs.push_back(random.tensor(DType::i64, picks, -shape[1], shape[1] - 1));
  inputs.push_back(random.tensor(DType::i32, picks, -shape[2], shape[2] - 1));
  return inputs;
}

TEST_CASE("gather takes negative indices, and reports one that is out of range") {
  testing::Random random;
  const std::vector<Inputs> runs{
      with_indices(random, {random.tensor(DType::f32, {2, 5, 7, 9})}, {6, 11}),
      with_indices(random, {random.tensor(DType::f32, {1, 1, 3, 1})}, {1, 1})};
  CHECK(gpu_difference(primitive(ir::Gather{1}), runs) == "");
  runs[0][1].as<int64_t>()[20] = int64_t{1} << 32;
  CHECK_THROWS_WITH(gpu_difference(primitive(ir::Gather{1}), runs),
                    doctest::Contains("index 4294967296 is out of range for an axis of extent 5"));
}

TEST_CASE("scatter applies updates of one element in order") {
  testing::Random random;
  std::vector<Inputs> runs;
  for (const Dims& picks : {Dims{1, 1}, {4, 4}, {0, 3}, {17, 1}, {50, 47}}) {
    const Tensor updates = random.tensor(DType::f32, {2, picks[0], picks[1], 2});
    runs.push_back(with_indices(random, {random.tensor(DType::f32, {2, 3, 4, 2}), updates}, picks));
  }
  // Sums in any other order would differ in their last bits.
  CHECK(gpu_difference(primitive(ir::Scatter{1, ir::Combine::add}), runs) == "");
  CHECK(gpu_difference(primitive(ir::Scatter{1}), runs) == "");
  for (const size_t run : {1, 3}) {
    runs[run][3].as<int32_t>()[9] = -5;
    CHECK_THROWS_WITH(gpu_difference(primitive(ir::Scatter{1}), {runs[run]}),
                      doctest::Contains("index -5 is out of range for an axis of extent 4"));
  }
}

TEST_CASE("resample weighs its taps") {
  testing::Random random;
  const Inputs inputs{random.tensor(DType::f32, {2, 9, 35}),
                      random.tensor(DType::i64, {13, 3}, 0, 8), random.tensor(DType::f32, {13, 3})};
  CHECK(gpu_difference(primitive(ir::Resample{1}), {inputs}, {{1e-6, 1e-6}}) == "");
}

}  // namespace
}  // namespace ringlet::gpu
