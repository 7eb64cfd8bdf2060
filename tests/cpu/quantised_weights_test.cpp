#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/gemm/pack_weights.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

using MakeWeights = std::function<ir::Expr(ir::Builder&)>;

// Wide enough for two whole panels and a ragged one on every instruction set.
constexpr int64_t weight_columns = 133;

bool gets_packed(const MakeWeights& make_weights, int64_t depth) {
  ir::Function function;
  ir::Builder builder(function, reference::compute);
  const ir::Expr x(builder, function.add_argument(ir::Type::tensor(DType::f32, {1, depth})));
  const ir::Value* y = matmul(x, make_weights(builder)).value();
  passes::recognise_dequantise(function, has_weight_format);
  WeightPacker({*make_thread_pool(1)}).pack_quantised(function);
  return y->producer()->operand(1)->made_by<ir::Packed>() != nullptr;
}

// Few rows and many, in batches that fold into rows and that do not, with an epilogue.
void check_quantised_product(const MakeWeights& make_weights, int64_t depth) {
  CHECK(gets_packed(make_weights, depth));
  testing::Random random;
  std::vector<testing::Inputs> runs;
  for (const auto& [batch, rows] : {std::pair{1, 1}, {2, 1}, {1, 3}, {3, 4}, {2, 13}, {1, 0}}) {
    runs.push_back({random.tensor(DType::f32, {batch, rows, depth}),
                    random.tensor(DType::f32, {batch, 1, weight_columns})});
  }
  const auto body = [&](const ir::Exprs& x) {
    return ir::Exprs{tanh((matmul(x[0], make_weights(x[0].builder())) + x[1]) * 0.25)};
  };
  CHECK(testing::cpu_difference(body, runs, {1e-5, 1e-5}) == "");
}

TEST_CASE("a matmul reads the codes of a dequantise") {
  struct Variant {
    ir::Dequantise op;
    bool is_linear;
    bool has_zeros;
  };
  for (const Variant& variant : {Variant{{4, 32, 96}, true, false},
                                 {{4, 16, 40}, true, true},
                                 {{4, 64, 64, true}, false, false},
                                 {{4, 24, 1061, true}, false, true},
                                 {{2, 16, 40}, true, true},
                                 {{8, 32, 72}, true, true},
                                 {{8, 100, 37}, true, false}}) {
    const ir::Dequantise& op = variant.op;
    CAPTURE(op.bits);
    CAPTURE(op.columns);
    testing::Random random(op.columns);
    const Dims blocks{weight_columns, (op.columns + op.block - 1) / op.block};
    const int level_count = 1 << op.bits;
    const Tensor codes =
        random.tensor(DType::u8, {weight_columns, (op.columns * op.bits + 7) / 8}, 0, 255);
    const Tensor scales = random.tensor(DType::f32, blocks, -0.5 / level_count, 0.5 / level_count);
    const Tensor zeros = random.tensor(DType::f32, blocks, 3, variant.has_zeros ? level_count : 3);
    const Tensor table = random.tensor(DType::f32, {level_count}, 0, level_count);
    const auto make_weights = [&](ir::Builder& builder) {
      const ir::Expr levels = variant.is_linear ? cast(iota(builder, level_count), DType::f32)
                                                : constant(builder, table);
      return transpose(make(op, {constant(builder, codes), constant(builder, scales),
                                 constant(builder, zeros), levels}),
                       {1, 0});
    };
    check_quantised_product(make_weights, op.columns);
  }
}

// Rounding to bytes keeps these exactly, if a block is a multiple of eight.
Tensor rows_of_codes(testing::Random& random, const Dims& shape) {
  Tensor rows =
      Tensor::of_reals(DType::f32, shape, random.tensor(DType::i8, shape, -127, 127).reals());
  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t row = i / shape.back();
    float& element = rows.as<float>()[i];
    if (i % shape.back() % 8 == 0 || row == 2) element = row % 2 == 0 ? -127 : 127;
    element = std::ldexp(element, -7 - static_cast<int>((row + i % shape.back() / 512) % 3));
  }
  return rows;
}

TEST_CASE("a matmul that may round its activations multiplies in integers") {
  struct Variant {
    ir::Dequantise op;
    DType scale_type;
    double lowest_zero, highest_zero;
  };
  for (const Variant& variant : {Variant{{4, 32, 96}, DType::bf16, 8, 8},
                                 {{4, 16, 43}, DType::f16, 0, 15},
                                 {{4, 256, 300}, DType::f32, 7.5, 7.5},
                                 {{4, 512, 600}, DType::f16, 0, 0},
                                 {{2, 24, 50}, DType::f32, 0, 3},
                                 {{8, 32, 72}, DType::bf16, 128, 128},
                                 {{8, 128, 200}, DType::f32, 0, 255}}) {
    const ir::Dequantise& op = variant.op;
    CAPTURE(op.bits);
    CAPTURE(op.columns);
    testing::Random random(op.columns);
    const Dims blocks{weight_columns, (op.columns + op.block - 1) / op.block};
    const auto numbers = [&](double low, double high) {
      return Tensor::of_reals(DType::f32, blocks,
                              random.tensor(variant.scale_type, blocks, low, high).reals());
    };
    const Tensor codes =
        random.tensor(DType::u8, {weight_columns, (op.columns * op.bits + 7) / 8}, 0, 255);
    // With the row of extreme codes, these columns would saturate any sum that can.
    std::fill_n(codes.as<uint8_t>(), codes.shape[1], 255);
    std::fill_n(codes.as<uint8_t>() + codes.shape[1], codes.shape[1], 0);
    const Tensor scales = numbers(-0.2 / (1 << op.bits), 0.2 / (1 << op.bits));
    const Tensor zeros = numbers(variant.lowest_zero, variant.highest_zero);
    std::vector<testing::Inputs> runs;
    for (const auto& [batch, rows] :
         {std::pair{1, 1}, {2, 2}, {3, 3}, {1, 5}, {1, 13}, {1, 8}, {1, op.bits == 2 ? 140 : 0}}) {
      runs.push_back({rows_of_codes(random, {batch, rows, op.columns}),
                      random.tensor(DType::f32, {batch, 1, weight_columns})});
    }
    const auto body = [&](const ir::Exprs& x) {
      ir::Builder& builder = x[0].builder();
      const ir::Expr weights =
          make(op, {constant(builder, codes), constant(builder, scales), constant(builder, zeros),
                    cast(iota(builder, 1 << op.bits), DType::f32)});
      const ir::Expr y = matmul(x[0], transpose(weights, {1, 0}), {.may_round_left = true});
      return ir::Exprs{tanh((y + x[1]) * 0.25)};
    };
    CHECK(testing::cpu_difference(body, runs, {1e-5, 1e-5}) == "");
  }
}

TEST_CASE("a matmul reads integers that maps dequantise") {
  constexpr int64_t depth = 408;  // So that folding would add too much memory.
  for (const DType dtype : {DType::u8, DType::i8, DType::i4}) {
    CAPTURE(format_as(dtype));
    testing::Random random;
    const Tensor codes = random.tensor(dtype, {depth, weight_columns}, -128, 127);
    const Tensor turned = codes.transposed(Dims{1, 0}).clone();
    const Tensor scales = random.tensor(DType::f32, {depth / 16 + 1, 1, weight_columns}, 0, 1e-3);
    const auto whole = [&](ir::Builder& builder) {
      return transpose((cast(constant(builder, turned), DType::f32) - 5) * 1e-3, {1, 0});
    };
    const auto by_column = [&](ir::Builder& builder) {
      const ir::Expr scale = index(constant(builder, scales), 0, 0);
      return (cast(constant(builder, codes), DType::f32) - scale * 4000) * scale;
    };
    const auto by_block = [&](ir::Builder& builder) {
      const ir::Expr blocks = constant(builder, scales);
      const ir::Expr spread = broadcast_to(blocks, {blocks.extent(0), 16, weight_columns});
      const ir::Expr scale = reshape(spread, {blocks.extent(0) * 16, weight_columns});
      return cast(constant(builder, codes), DType::f32) * slice(scale, 0, 0, depth);
    };
    check_quantised_product(whole, depth);
    check_quantised_product(by_column, depth);
    check_quantised_product(by_block, depth);
  }
}

TEST_CASE("an infinite element of a row gives infinite products with codes") {
  testing::Random random;
  const Tensor codes = random.tensor(DType::u8, {408, weight_columns}, 0, 255);
  const Tensor row = random.tensor(DType::f32, {1, 408});
  row.as<float>()[100] = std::numeric_limits<float>::infinity();
  const auto body = [&](const ir::Exprs& x) {
    return ir::Exprs{matmul(x[0], (cast(constant(x[0].builder(), codes), DType::f32) - 100) * 0.5)};
  };
  CHECK(testing::cpu_difference(body, {{row}}) == "");
}

}  // namespace
}  // namespace ringlet::cpu
