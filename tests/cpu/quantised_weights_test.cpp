#include "cpu/quantised_weights/quantised_weights.hpp"

#include <doctest/doctest.h>

#include <limits>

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
  TiedTables tables;
  pack_quantised_weights(function, *make_thread_pool(1), tables);
  return quantised_weight_kernel(*y->producer()).has_value();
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
