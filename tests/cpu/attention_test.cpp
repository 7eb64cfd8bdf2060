#include <doctest/doctest.h>

#include <limits>

#include "testing/cpu_kit.hpp"

namespace ringlet::cpu {
namespace {

constexpr testing::Tolerance attention_tolerance{2e-5, 2e-5};

// Takes q, k and v as [heads, group or 1, length, width], and a mask.
testing::Body masked_attention(bool zero_nan) {
  return [=](const ir::Exprs& x) {
    ir::Attention op{.zero_nan = zero_nan};
    ir::Formula& f = op.scores;
    const int32_t scaled = f.append(
        {ir::ScalarOp::mul, DType::f32, {f.operand(0, DType::f32), f.constant(DType::f32, 3)}});
    f.append({ir::ScalarOp::add, DType::f32, {scaled, f.operand(1, DType::f32)}});
    return ir::Exprs{make(op, {x[0], move_axis(x[1], 2, 3), x[2], x[3]})};
  };
}

struct AttentionSize {
  int64_t heads, group, queries, keys, depth, width;
};

testing::Inputs attention_inputs(testing::Random& random, const AttentionSize& size) {
  return {random.tensor(DType::f32, {size.heads, size.group, size.queries, size.depth}),
          random.tensor(DType::f32, {size.heads, 1, size.keys, size.depth}),
          random.tensor(DType::f32, {size.heads, 1, size.keys, size.width}),
          random.tensor(DType::f32, {size.group, size.queries, size.keys})};
}

TEST_CASE("attention takes few queries and many, over one block of keys and several") {
  testing::Random random;
  std::vector<testing::Inputs> runs;
  for (const AttentionSize& size : {AttentionSize{2, 1, 1, 700, 16, 64},
                                    {3, 3, 1, 300, 24, 32},
                                    {17, 1, 1, 530, 5, 16},
                                    {1, 2, 4, 37, 7, 5},
                                    {1, 1, 160, 520, 8, 19},
                                    {2, 2, 13, 70, 33, 80},
                                    {2, 1, 3, 1, 1, 1},
                                    {2, 1, 3, 0, 4, 4},
                                    {2, 1, 3, 5, 0, 4},
                                    {2, 1, 0, 5, 4, 4}}) {
    runs.push_back(attention_inputs(random, size));
  }
  CHECK(testing::cpu_difference(masked_attention(false), runs, attention_tolerance) == "");
}

TEST_CASE("attention gives NaN or zero just where its definition does") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr int64_t keys = 600;
  testing::Random random;
  std::vector<testing::Inputs> runs;
  for (const int64_t queries : {5, 14}) {
    const testing::Inputs& x =
        runs.emplace_back(attention_inputs(random, {2, 1, queries, keys, 4, 16}));
    float* mask = x[3].as<float>();
    std::fill_n(mask, 2 * keys - 3, -infinity);  // A whole row, and all but the end of the next.
    std::fill_n(mask + 2 * keys + 3, keys - 3, -infinity);
    mask[3 * keys + 400] = infinity;
    mask[4 * keys + 7] = std::numeric_limits<float>::quiet_NaN();
    x[2].as<float>()[20] = std::numeric_limits<float>::quiet_NaN();
  }
  for (const bool zero_nan : {false, true}) {
    CHECK(testing::cpu_difference(masked_attention(zero_nan), runs, attention_tolerance) == "");
  }
}

TEST_CASE("attention skips the keys outside its bounds, in caches of any width, beside sinks") {
  testing::Random random;
  const testing::Body body = [](const ir::Exprs& x) {
    const ir::Attention op{.zero_nan = true, .is_bounded = true, .has_sinks = true};
    return ir::Exprs{make(op, {x[0], move_axis(x[1], 2, 3), x[2], x[3], x[3] + x[4], x[5]})};
  };
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    std::vector<testing::Inputs> runs;
    for (const auto& [heads, group, queries, keys, depth, width] :
         {AttentionSize{2, 3, 1, 700, 24, 80}, {1, 7, 2, 41, 16, 19}, {1, 2, 23, 530, 5, 16}}) {
      runs.push_back({random.tensor(DType::f32, {heads, group, queries, depth}),
                      random.tensor(dtype, {heads, 1, keys, depth}),
                      random.tensor(dtype, {heads, 1, keys, width}),
                      random.tensor(DType::i64, {heads, 1, queries, 1}, -9, keys >> 1),
                      random.tensor(DType::i64, {queries, 1}, -9, keys),
                      random.tensor(DType::f32, {group, 1, 1})});
    }
    CHECK(testing::cpu_difference(body, runs, attention_tolerance) == "");
  }
}

TEST_CASE("attention reads its operands through any strides") {
  testing::Random random;
  ir::Attention op;
  ir::Formula& f = op.scores;
  const int32_t capped = f.append({ir::ScalarOp::tanh, DType::f32, {f.operand(0, DType::f32)}});
  f.append({ir::ScalarOp::select,
            DType::f32,
            {f.operand(1, DType::boolean), capped, f.constant(DType::f32, -9)}});
  for (const int64_t queries : {1, 3, 20}) {
    const testing::Inputs operands{
        random.tensor(DType::f32, {2, 3, queries, 9}), random.tensor(DType::f32, {3, 9, 41}),
        random.tensor(DType::f32, {1, 1, 41, 16}), random.tensor(DType::boolean, {2, 1, 1, 41})};
    CHECK(testing::kernel_difference(op, operands, random, attention_tolerance) == "");
  }
}

}  // namespace
}  // namespace ringlet::cpu
