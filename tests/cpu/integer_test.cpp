// 8-bit products against the reference, with which they must agree exactly.
#include <doctest/doctest.h>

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

}  // namespace
}  // namespace ringlet::cpu
