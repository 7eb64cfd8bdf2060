// Matmuls, convolutions, pools and attention.
#include <doctest/doctest.h>

#include <limits>

#include "kernel_kit.hpp"

namespace ringlet::gpu {
namespace {

using enum DType;
using ir::Expr;
using ir::Exprs;

constexpr testing::Tolerance sum_tolerance{2e-5, 1e-4};

ir::Formula adding_operand() {
  ir::Formula formula;
  formula.append({ir::ScalarOp::add, f32, {formula.operand(0, f32), formula.operand(1, f32)}});
  return formula;
}

TEST_CASE("matmul runs as a GEMV, in tiles, or with split-K") {
  testing::Random random;
  const auto operands = [&](int64_t left_batch, int64_t right_batch, int64_t m, int64_t k,
                            int64_t n) {
    return Inputs{random.tensor(f32, {left_batch, m, k}), random.tensor(f32, {right_batch, k, n}),
                  random.tensor(f32, {m, n})};
  };
  const std::vector<Inputs> runs{operands(1, 1, 1, 300, 37), operands(3, 3, 7, 5, 9),
                                 operands(2, 1, 45, 19, 3),  operands(2, 2, 65, 17, 67),
                                 operands(5, 1, 3, 33, 20),  operands(1, 2, 9, 401, 11),
                                 operands(1, 1, 9, 0, 9),    operands(1, 1, 2, 0, 2)};
  const testing::Body body = primitive(ir::MatMul{adding_operand()});
  CHECK(gpu_difference(body, runs, {.tolerance = sum_tolerance, .kernels = {"split_k_sum"}}) == "");
  CHECK(gpu_difference(body, {operands(1, 1, 131, 19, 129)}, {sum_tolerance, 2}) == "");
}

TEST_CASE("products of bytes are exact") {
  testing::Random random;
  const Tensor weights = random.tensor(i8, {1201, 13}, -128, -100);
  const testing::Body body = [&](const Exprs& x) {
    return Exprs{make(ir::MatMul{}, {x[0], constant(x[0].builder(), weights)})};
  };
  const std::vector<Inputs> runs{{random.tensor(u8, {2, 1201}, 200, 255)},
                                 {random.tensor(u8, {11, 1201}, 200, 255)}};
  CHECK(gpu_difference(body, runs, {.compute_units = 1}) == "");
}

Expr dequantised(ir::Builder& builder, const ir::Dequantise& op, int64_t rows, bool is_linear) {
  testing::Random random;
  const Dims blocks{rows, (op.columns + op.block - 1) / op.block};
  const Tensor levels = random.tensor(f32, {1 << op.bits});
  for (int code = 0; code < levels.size() && is_linear; ++code)
    levels.as<float>()[code] = static_cast<float>(code);
  return make(
      op,
      {constant(builder, random.tensor(u8, {rows, (op.columns * op.bits + 7) / 8}, 0, 255)),
       constant(builder, random.tensor(f32, blocks, 0, 0.1)),
       constant(builder, is_linear ? random.tensor(f32, blocks, 0, 9) : Tensor::zeros(f32, blocks)),
       constant(builder, levels)});
}

TEST_CASE("products and gathers read quantised weights in place") {
  testing::Random random;
  constexpr int64_t depth = 75;
  const auto check = [&](const ir::Dequantise& op, bool is_linear, int64_t rows) {
    const testing::Body body = [&](const Exprs& x) {
      const Expr weights = dequantised(x[0].builder(), op, 21, is_linear);
      return Exprs{make(ir::MatMul{}, {x[0], transpose(weights, {1, 0})})};
    };
    const Inputs inputs{random.tensor(f32, {rows, depth})};
    CHECK(gpu_difference(body, {inputs}, {{2e-5, 5e-4}}) == "");
  };
  check({4, 32, depth}, true, 1);
  check({4, 32, depth}, true, 10);
  check({4, 16, depth, true}, false, 5);
  check({8, 16, depth}, true, 3);
  check({2, 8, depth}, true, 2);

  const testing::Body pick = [&](const Exprs& x) {
    const Expr table = dequantised(x[0].builder(), {4, 32, depth}, 21, true);
    return Exprs{make(ir::Gather{0}, {table, x[0]}), make(ir::Gather{1}, {table, x[0]})};
  };
  CHECK(gpu_difference(pick, {{random.tensor(i64, {2, 3}, -21, 20)}}) == "");
}

TEST_CASE("a matrix that is not constant is dequantised on its own") {
  testing::Random random;
  const Inputs inputs{random.tensor(u8, {5, 19}, 0, 255), random.tensor(f32, {5, 3}),
                      random.tensor(f32, {5, 3}), random.tensor(f32, {16})};
  for (const bool high_first : {false, true}) {
    CHECK(gpu_difference(primitive(ir::Dequantise{4, 16, 37, high_first}), {inputs}) == "");
  }
}

TEST_CASE("16-bit weights stay narrow") {
  testing::Random random;
  const Tensor weights = random.tensor(f16, {19, 40}).transposed(Dims{1, 0});
  const testing::Body body = [&](const Exprs& x) {
    return Exprs{make(ir::MatMul{}, {x[0], cast(constant(x[0].builder(), weights), f32)})};
  };
  CHECK(gpu_difference(body, {{random.tensor(f32, {3, 40})}}, {sum_tolerance}) == "");
}

TEST_CASE("a 16-bit product sums in f32, and rounds only if it has no epilogue") {
  testing::Random random;
  ir::Formula sum;
  sum.operand(0, f32);
  // Sums of whole numbers are exact in f32, and these are too large to be exact in f16.
  const auto whole = [&](const Dims& shape) {
    return Tensor::of_reals(f16, shape, random.tensor(i32, shape, 0, 9).reals());
  };
  for (const ir::MatMul& op : {ir::MatMul{sum}, ir::MatMul{}}) {
    CHECK(gpu_difference(primitive(op), {{whole({3, 700}), whole({700, 9})}}) == "");
  }
}

TEST_CASE("convolutions slide, dilate and group") {
  testing::Random random;
  const auto check = [&](const ir::Window& window, int64_t groups, const Dims& x, const Dims& w) {
    const Tensor weights = random.tensor(f32, w);
    const testing::Body body = [&](const Exprs& given) {
      const Expr filters = constant(given[0].builder(), weights);
      return Exprs{make(ir::Conv{window, groups, adding_operand()}, {given[0], filters, given[1]})};
    };
    const Inputs inputs{random.tensor(f32, x), random.tensor(f32, {w[0]})};
    CHECK(gpu_difference(body, {inputs}, {sum_tolerance}) == "");
  };
  const ir::Window strided{{2, 1}, {1, 2}, {1, 3}, {5, 9}};
  check(strided, 1, {2, 9, 8, 3}, {70, 3, 3, 3});
  check(strided, 2, {1, 9, 8, 62}, {20, 3, 3, 31});
  check({{3, 1}, {1, 1}, {-1, 0}, {2, 3}}, 1, {1, 9, 4, 5}, {6, 2, 2, 5});
  check({{1, 1}, {1, 1}, {2, 1}, {4, 3}}, 1, {1, 0, 2, 3}, {9, 1, 2, 3});
  check(strided, 7, {2, 9, 8, 7}, {14, 3, 2, 1});
  check({{1, 2, 1}, {2, 1, 1}, {1, 0, 1}, {3, 2, 4}}, 2, {1, 4, 4, 3, 6}, {4, 2, 2, 3, 3});
}

TEST_CASE("transposed convolutions take each phase of their stride") {
  testing::Random random;
  const auto check = [&](const ir::Window& window, int64_t groups, const Dims& x, const Dims& w) {
    const Inputs inputs{random.tensor(f32, x), random.tensor(f32, w)};
    CHECK(gpu_difference(primitive(ir::ConvTranspose{window, groups}), {inputs},
                         {sum_tolerance, 1}) == "");
  };
  check({{2, 3}, {1, 1}, {1, -2}, {9, 16}}, 1, {2, 5, 4, 7}, {7, 3, 4, 9});
  check({{2, 3}, {2, 1}, {0, 1}, {11, 10}}, 2, {1, 4, 4, 6}, {6, 3, 2, 5});
  check({{5, 2}, {1, 1}, {4, 0}, {3, 7}}, 3, {1, 2, 3, 3}, {3, 6, 3, 1});
}

TEST_CASE("pools skip what is outside") {
  testing::Random random;
  const Inputs inputs{testing::with_special_values(random.tensor(f32, {2, 9, 8, 5}), random)};
  const ir::Window window{{2, 1}, {1, 2}, {3, 1}, {7, 8}};
  CHECK(gpu_difference(primitive(ir::Pool{ir::Combine::max, {3, 2}, window}), {inputs}) == "");
  CHECK(gpu_difference(primitive(ir::Pool{ir::Combine::add, {3, 2}, window}), {inputs},
                       {sum_tolerance}) == "");
}

TEST_CASE("attention takes few queries and many, and is NaN or zero where its definition is") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  testing::Random random;
  const auto operands = [&](int64_t group, int64_t queries, int64_t keys, int64_t depth,
                            int64_t width) {
    return Inputs{random.tensor(f32, {2, group, queries, depth}),
                  random.tensor(f32, {2, 1, keys, depth}), random.tensor(f32, {2, 1, keys, width}),
                  random.tensor(f32, {queries, keys}, -9, 9)};
  };
  std::vector<Inputs> runs{operands(2, 1, 530, 19, 70), operands(1, 3, 37, 7, 5),
                           operands(1, 67, 70, 17, 5),  operands(2, 9, 5, 3, 131),
                           operands(1, 2, 0, 4, 4),     operands(1, 9, 0, 4, 4),
                           operands(1, 9, 3, 0, 4)};
  constexpr int64_t keys = 300;
  for (const int64_t queries : {5, 9}) {
    auto* mask = runs.emplace_back(operands(1, queries, keys, 2, 3))[3].as<float>();
    std::fill_n(mask, 2 * keys - 1, -infinity);
    mask[2 * keys + 70] = infinity;
    mask[3 * keys + 280] = std::numeric_limits<float>::quiet_NaN();
  }
  for (const bool zero_nan : {false, true}) {
    const testing::Body body = [&](const Exprs& x) {
      const ir::Attention op{adding_operand(), zero_nan};
      return Exprs{make(op, {x[0], move_axis(x[1], 2, 3), x[2], x[3]})};
    };
    CHECK(gpu_difference(body, runs, {{2e-5, 2e-5}}) == "");
  }
}

}  // namespace
}  // namespace ringlet::gpu
