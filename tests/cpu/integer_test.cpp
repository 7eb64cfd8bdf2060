// 8-bit products and maps against the reference, with which they must agree exactly.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/element.hpp"
#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

struct ByteTrials {
  testing::Random random;

  int64_t pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[random.integer(0, std::ssize(choices) - 1)];
  }

  // Of either type, over its whole range or the middle half.
  Tensor bytes(const Dims& shape) {
    const DType dtype = random.integer(0, 1) == 0 ? DType::u8 : DType::i8;
    const double middle = dtype == DType::u8 ? 128 : 0;
    if (random.integer(0, 2) == 0) return random.tensor(dtype, shape, middle - 64, middle + 64);
    return random.tensor(dtype, shape, lowest(dtype), highest(dtype));
  }

  // With `b` as a strided operand and no epilogue; then packed, and requantised with a residual.
  void check(const ir::Op& op, const Tensor& a, const Tensor& b) {
    INFO(format_as(a.dtype), to_string(a.shape), " by ", format_as(b.dtype), to_string(b.shape));
    CHECK(testing::kernel_difference(op, {a, b}, random) == "");
    const auto requantised = [&](const ir::Exprs& arguments) -> ir::Exprs {
      ir::Builder& builder = arguments[0].builder();
      const ir::Expr sums = make(op, {arguments[0], constant(builder, b)});
      Dims shape = *constants(sums.shape());
      testing::Random same_each_time;
      const auto known = [&](DType dtype, const Dims& extents) {
        return constant(builder, same_each_time.tensor(dtype, extents));
      };
      const ir::Expr shifted = cast(sums - known(DType::i32, {shape.back()}), DType::f32);
      shape[0] = 1;
      const ir::Expr total = shifted / 1024 + cast(known(DType::u8, shape), DType::f32);
      return {cast(clamp(round(total) + 128, 0, 255), DType::u8)};
    };
    CHECK(testing::cpu_difference(requantised, {{a}}) == "");
  }
};

TEST_CASE_FIXTURE(ByteTrials, "8-bit matmuls are exact") {
  for (int trial = 0; trial < 80; ++trial) {
    const int64_t depth = pick({0, 1, 3, 16, 67, 130});
    Dims a{pick({1, 1, 2, 3, 4, 5, 6, 13}), depth};
    Dims b{depth, pick({1, 7, 16, 65, 200})};
    for (int64_t left = random.integer(0, 2); left > 0; --left) {
      a.insert(a.begin(), pick({1, 2}));
      if (trial % 2 == 0) b.insert(b.begin(), pick({1, 2}));
    }
    check(ir::MatMul{}, bytes(a), bytes(b));
  }
  check(ir::MatMul{}, bytes({1, 700}), bytes({700, 1300}));
  check(ir::MatMul{}, bytes({205, 90}), bytes({90, 180}));
}

TEST_CASE_FIXTURE(ByteTrials, "8-bit products never saturate") {
  for (const double a : {255, -128, 127}) {
    for (const double b : {255, -128, 127}) {
      const auto full = [&](double value, const Dims& shape) {
        return random.tensor(value == 255 ? DType::u8 : DType::i8, shape, value, value);
      };
      CHECK(testing::kernel_difference(ir::MatMul{}, {full(a, {2, 33001}), full(b, {33001, 2})},
                                       random) == "");
    }
  }
}

TEST_CASE_FIXTURE(ByteTrials, "packed weights at the limit of a reduced range do not saturate") {
  for (const DType dtype : {DType::i8, DType::u8}) {
    for (const int limit : {-65, -64, 64, 65}) {
      for (const int64_t row : {0, 298}) {
        const Tensor b = random.tensor(dtype, {300, 1}, dtype == DType::u8 ? 128 : 0,
                                       dtype == DType::u8 ? 128 : 0);
        for (const int64_t at : {row, row + 1}) b.as<uint8_t>()[at] += limit;
        const auto product = [&](const ir::Exprs& arguments) -> ir::Exprs {
          return {matmul(arguments[0], constant(arguments[0].builder(), b))};
        };
        CHECK(testing::cpu_difference(product, {{random.tensor(DType::u8, {2, 300}, 255, 255)}}) ==
              "");
      }
    }
  }
}

TEST_CASE_FIXTURE(ByteTrials, "two groups of small weights do not overflow 16 bits together") {
  for (const int sign : {1, -1}) {
    for (const int total : {128, 129, 192}) {
      for (const int64_t first : {0, 2, 32, 34}) {
        const Tensor b = Tensor::zeros(DType::i8, {45, 20});
        const auto set = [&](int64_t row, int weight) {
          b.as<int8_t>()[(first + row) * 20 + 19 - first / 2] = static_cast<int8_t>(sign * weight);
        };
        set(0, 64);
        set(1, 64);
        set(5, total - 128);
        const auto product = [&](const ir::Exprs& arguments) -> ir::Exprs {
          return {matmul(arguments[0], constant(arguments[0].builder(), b))};
        };
        CHECK(testing::cpu_difference(product, {{random.tensor(DType::u8, {5, 45}, 255, 255)}}) ==
              "");
      }
    }
  }
}

TEST_CASE_FIXTURE(ByteTrials, "8-bit convolutions are exact") {
  for (int trial = 0; trial < 80; ++trial) {
    ir::Conv op{.groups = pick({1, 1, 1, 2, 9})};
    const int64_t channels = pick({1, 3, 18});
    Dims image{random.integer(1, 2)};
    Dims weights{op.groups * pick({1, 2, 5, op.groups == 1 ? 70 : 17})};
    for (int64_t left = pick({1, 2, 2, 3}); left > 0; --left) {
      image.push_back(random.integer(1, 7));
      weights.push_back(trial % 4 == 0 ? 1 : random.integer(1, 3));
      op.window.strides.push_back(random.integer(1, 2));
      op.window.dilations.push_back(pick({1, 1, 2}));
      op.window.before.emplace_back(random.integer(-1, 2));
      op.window.output.emplace_back(random.integer(1, 4));
    }
    image.push_back(channels * op.groups);
    weights.push_back(channels);
    check(op, bytes(image), bytes(weights));
  }
  const ir::Conv large{{{1, 1}, {1, 1}, {1, 1}, {15, 15}}};
  check(large, bytes({1, 15, 15, 16}), bytes({40, 3, 3, 16}));
  for (const int64_t channels : {16, 18}) {
    const ir::Conv pointwise{{{1, 1}, {1, 1}, {0, 0}, {15, 15}}};
    check(pointwise, random.tensor(DType::u8, {2, 15, 15, channels}, 0, 255),
          random.tensor(DType::i8, {40, 1, 1, channels}, -64, 64));
  }
}

TEST_CASE_FIXTURE(ByteTrials, "8-bit depthwise convolutions are exact") {
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t channels = pick({2, 17, 64, 70, 530});
    const int64_t stride = pick({1, 2});
    const int64_t before = pick({0, 1});
    const ir::Conv op{{{stride, stride}, {1, pick({1, 2})}, {before, before}, {2, 7}}, channels};
    check(op, bytes({1, 4, 7, channels}), bytes({channels, pick({1, 3}), pick({1, 2, 3}), 1}));
  }
}

ir::Expr coded(const ir::Expr& x, DType dtype) {
  return cast(clamp(round(x) + lowest(dtype) + 101, lowest(dtype), highest(dtype)), dtype);
}

ir::Expr decoded(const ir::Expr& codes, double scale) {
  return (cast(codes, DType::f32) - (lowest(codes.dtype()) + 77)) * scale;
}

TEST_CASE_FIXTURE(ByteTrials, "sums are scaled by columns, to floats and to codes") {
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t columns = pick({1, 5, 16, 40, 64, 150});
    const Tensor weights = bytes({12, columns});
    const Tensor offsets = random.tensor(DType::i32, {columns}, -9000, 9000);
    const Tensor scales = random.tensor(DType::f32, {columns}, -0.01, 0.01);
    const DType dtype = pick({0, 1}) == 0 ? DType::u8 : DType::i8;
    const auto layer = [&](const ir::Exprs& arguments) -> ir::Exprs {
      ir::Builder& builder = arguments[0].builder();
      const ir::Expr sums = matmul(arguments[0], constant(builder, weights));
      const ir::Expr x = cast(sums + constant(builder, offsets), DType::f32);
      if (trial % 4 == 0) return {x * constant(builder, scales)};
      if (trial % 4 == 1) return {coded(maximum(x * constant(builder, scales), -7), dtype)};
      const ir::Expr codes = coded(x / 256 + 0.375, dtype);
      return {trial % 4 == 2 ? codes : coded(abs(decoded(codes, 0.7)), DType::u8)};
    };
    CHECK(testing::cpu_difference(layer, {{bytes({pick({1, 3, 6, 50}), 12})}}) == "");
  }
}

TEST_CASE_FIXTURE(ByteTrials, "floats are quantised exactly, whatever the zero point") {
  for (const DType dtype : {DType::u8, DType::i8, DType::u16, DType::i16}) {
    for (const double zero : {0.0, 101.0, 0.5, 300.0}) {
      const int64_t columns = pick({64, 150});
      const Tensor x = random.tensor(DType::f32, {3, columns}, -40, 40);
      std::ranges::copy(std::array{NAN, INFINITY, -INFINITY, 1e20F, 0.125F, 0.375F}, x.as<float>());
      const Tensor scales = Tensor::of_reals(DType::f32, {3, 1}, std::array{0.25, 1e-3, -0.7});
      const auto layer = [&](const ir::Exprs& arguments) -> ir::Exprs {
        const ir::Expr shifted = round(arguments[0] / arguments[1]) + zero;
        return {cast(clamp(shifted, lowest(dtype), highest(dtype)), dtype)};
      };
      CHECK(testing::cpu_difference(layer, {{x, scales}}) == "");
    }
  }
}

TEST_CASE_FIXTURE(ByteTrials, "dequantised codes are summed") {
  const auto layer = [](const ir::Exprs& arguments) -> ir::Exprs {
    return {reduce(decoded(arguments[0], 0.25), ir::Combine::add, Dims{1})};
  };
  for (const int64_t length : {7, 64, 65, 333, 2100, 5000}) {
    CHECK(testing::cpu_difference(layer, {{bytes({5, length})}}) == "");
  }
}

TEST_CASE_FIXTURE(ByteTrials, "functions of one and of two codes are exact") {
  for (int trial = 0; trial < 24; ++trial) {
    const Dims shape{pick({1, 9}), pick({1, 15, 64, 333})};
    const DType dtype = pick({0, 1}) == 0 ? DType::u8 : DType::i8;
    const auto layers = [&](const ir::Exprs& arguments) -> ir::Exprs {
      const auto a = [&](double scale) { return decoded(arguments[0], scale); };
      const auto b = [&](double scale) { return decoded(arguments[1], scale); };
      if (trial % 4 == 0) return {coded(a(0.03) * tanh(a(0.03)) / 0.02, dtype)};
      if (trial % 4 == 1) return {coded(maximum(a(0.013) + b(0.021), 0) / 0.017, dtype)};
      return {coded(trial % 4 == 2 ? a(0.5) - b(0.25) : a(0.013) * b(0.021) / 0.03, dtype)};
    };
    const Dims other{pick({1, shape[0]}), pick({1, shape[1], shape[1]})};
    CHECK(testing::cpu_difference(layers, {{bytes(shape), bytes(other)}}) == "");
  }
}

}  // namespace
}  // namespace ringlet::cpu
